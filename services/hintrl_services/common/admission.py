"""Admission control: checks a request's API key or host, its size and the service's load before a route sees it."""

import base64
import hmac
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hintrl_client.wire import MAX_BODY_BYTES
from hintrl_services.common.errors import busy, error_response
from hintrl_services.common.hosts import AllowedHosts
from hintrl_services.common.settings import ServiceSettings

_PROBE_PATHS = ("/healthz", "/readyz")
UPLOAD_PATH = "/v1/weights/files/"
"""The path of weight uploads, whose bodies stream to disk under a size limit of their own."""


def _too_large() -> HTTPException:
    return HTTPException(413, f"the body is over the limit of {MAX_BODY_BYTES} bytes; send smaller batches")


def _is_upload(scope: Scope) -> bool:
    return bool(scope["method"] == "PUT" and scope["path"].startswith(UPLOAD_PATH))


class AdmissionControl:
    def __init__(self, app: ASGIApp, settings: ServiceSettings, basic_auth: bool = False) -> None:
        """With `basic_auth`, the key is also accepted as a password, since a browser cannot send a bearer token."""
        self._basic_auth = basic_auth
        self._app = app
        self._settings = settings
        self._hosts = AllowedHosts(settings.allowed_hosts)
        self._in_progress = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if refusal := self._check(scope):
            return await error_response(refusal.status_code, refusal.detail, refusal.headers)(scope, receive, send)
        if scope["path"] in _PROBE_PATHS:
            return await self._app(scope, receive, send)

        received = 0

        async def receive_within_limit() -> Message:  # a chunked body declares no length
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES and not _is_upload(scope):
                raise _too_large()
            return message

        self._in_progress += 1
        try:
            return await self._app(scope, receive_within_limit, send)
        finally:
            self._in_progress -= 1

    def _given_key(self, headers: Headers) -> bytes:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self._basic_auth and scheme.lower() == "basic":
            with suppress(ValueError):
                return base64.b64decode(given).partition(b":")[2]
        return given.encode("latin-1") if scheme.lower() == "bearer" else b""

    def _check(self, scope: Scope) -> HTTPException | None:
        headers, probe = Headers(scope=scope), scope["path"] in _PROBE_PATHS
        if not self._settings.api_key and (foreign := self._hosts.foreign_header(headers, any_address=probe)):
            advice = "Add it to HINTRL_ALLOWED_HOSTS (--allowed-host), or set HINTRL_API_KEY."
            return HTTPException(403, f"this service has no key, and the request's {foreign} is not allowed. {advice}")
        if probe:
            return None
        if (key := self._settings.api_key) and not hmac.compare_digest(self._given_key(headers), key.encode()):
            message = "send the service's HINTRL_API_KEY as `Authorization: Bearer KEY`"
            if self._basic_auth:
                challenge = 'Basic realm="hintrl", charset="UTF-8"'
                return HTTPException(401, f"{message}, or as any user's password", {"WWW-Authenticate": challenge})
            return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES and not _is_upload(scope):
            return _too_large()
        if self._in_progress >= self._settings.max_requests and scope["path"] != "/metrics":
            return busy(f"{self._in_progress} requests are in progress, which is the limit")
        return None
