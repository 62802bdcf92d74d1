"""The ways in which a request fails, as its client is told of them."""

import logging

from jumpflow.models.errors import InputError
from jumpflow.schemas import ErrorReply
from jumpflow.service.logs import Trace

STATUS = {  # any other code: 422
    "invalid_json": 400,
    "unauthorized": 401,
    "unknown_model": 404,
    "not_found": 404,
    "method_not_allowed": 405,
    "slow_request": 408,
    "too_large": 413,
    "overloaded": 429,
    "internal": 500,
    "not_ready": 503,
    "unhealthy": 503,
    "deadline": 504,
}

log = logging.getLogger("jumpflow")


class TryLater(InputError):
    """Nothing is wrong with the request. The same one may work after `seconds`."""

    def __init__(self, code: str, message: str, seconds: int = 1) -> None:
        super().__init__(code, message)
        self.seconds = seconds


def explain_failure(error: Exception, trace: Trace) -> ErrorReply:
    """An unforeseen error is logged, and its text is kept from the client."""
    if not isinstance(error, InputError):
        log.error("A request failed.", exc_info=error, extra={"fields": {"request_id": trace.id}})
        error = InputError("internal", f"the server failed on this request; its log has it as {trace.id}")
    trace.code = error.code
    return {"error": {"code": error.code, "message": error.message}}
