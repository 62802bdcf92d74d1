"""The one exception for faults that the user can mend."""


class InputError(Exception):
    """Something is wrong with a request, a file or an option. `code` is stable; the message is for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
