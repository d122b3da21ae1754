"""Reports every failure of a request as `{"error": {"code", "message"}}`."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from hintrl_client import HintrlError
from hintrl_client.text import storable

_CODES = {413: "body_too_large", 422: "invalid_request", 429: "busy", 500: "internal", 503: "unavailable"}


class ErrorWithCode(HTTPException):
    """A 422 with its own error code, so that callers can tell it from the others."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(422, message)
        self.code = code


def error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None, code: str | None = None
) -> JSONResponse:
    code = code or _CODES.get(status, HTTPStatus(status).name.lower())
    return JSONResponse({"error": {"code": code, "message": storable(message)}}, status, headers)


def busy(message: str) -> HTTPException:
    return HTTPException(429, f"{message}; try again shortly", {"Retry-After": "1"})


def invalid(message: str) -> HTTPException:
    return HTTPException(422, message)


def conflict(message: str) -> HTTPException:
    return HTTPException(409, message)


def install_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def http_error(request: Request, error: HTTPException) -> JSONResponse:
        return error_response(error.status_code, error.detail, error.headers, getattr(error, "code", None))

    @app.exception_handler(RequestValidationError)
    async def validation_error(request: Request, error: RequestValidationError) -> JSONResponse:
        if isinstance(error.body, bytes):
            return error_response(422, "send JSON, with the header Content-Type: application/json")
        messages = [
            f"the body is not JSON: {detail['ctx']['error']} at character {detail['loc'][-1]}"
            if detail["type"] == "json_invalid"
            else f"{'.'.join(map(str, detail['loc'][1:] or detail['loc']))[:100]}: "
            + detail["msg"].removeprefix("Value error, ")
            for detail in error.errors()[:5]
        ]
        return error_response(422, "; ".join(messages))

    @app.exception_handler(HintrlError)
    async def unavailable(request: Request, error: HintrlError) -> JSONResponse:
        return error_response(503, str(error), {"Retry-After": "1"})

    @app.exception_handler(Exception)
    async def internal_error(request: Request, error: Exception) -> JSONResponse:
        # Starlette raises the error again afterwards, which puts its traceback in the log.
        return error_response(500, "the service failed; its log has the cause")
