"""Errors as OpenAI's clients expect them."""

from typing import Any

from samebits.errors import NonFiniteError, SamebitsError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(SamebitsError):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
        self.body: dict[str, Any] = {"error": {"message": message, "type": kind, "param": param, "code": code}}


def api_error(error: SamebitsError) -> ApiError:
    """Raises again an error that is not about the request, such as a closed model or a missing extra."""
    if type(error) is SamebitsError:
        raise error
    if isinstance(error, ApiError):
        return error
    return ApiError(500 if isinstance(error, NonFiniteError) else 400, str(error))
