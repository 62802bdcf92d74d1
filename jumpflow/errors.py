"""The client's one exception, apart so that the command line can catch it without importing httpx."""


class ServiceError(Exception):
    """A call failed. `code` is stable; the message is for people; `status` is None unless HTTP gave one."""

    def __init__(self, status: int | None, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status, self.code, self.message = status, code, message

    def __str__(self) -> str:
        return self.message
