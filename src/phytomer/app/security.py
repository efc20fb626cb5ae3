"""Access control: only requests to this address, from its own page, with its token."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_ADDRESS = "127.0.0.1"
DEFAULT_HTTP_PORT = 80  # Browsers omit it from Host and Origin.
REFUSAL = "This address is not valid. Use the one that phytomer printed when it last started."


class AccessGuard:
    """ASGI middleware that refuses other hosts, origins and tokens, and sets security headers.

    The token is the first segment of every path. A cookie would be sent to all local ports too.
    """

    def __init__(self, app: ASGIApp, token: str, port: int, script_nonce: str) -> None:
        self.app, self.token = app, token
        suffix = "" if port == DEFAULT_HTTP_PORT else f":{port}"
        self.hosts = {f"{name}{suffix}" for name in (LOOPBACK_ADDRESS, "localhost")}
        self.response_headers = {
            # Plotly sets inline styles, and renders its downloads through data: and blob: URLs.
            "Content-Security-Policy": "default-src 'self'; "
            f"script-src 'self' 'nonce-{script_nonce}'; "
            "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
            "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Cache-Control": "no-store",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self.response_headers)
            await send(message)

        app = self.app if self._is_allowed(scope) else PlainTextResponse(REFUSAL, 403)
        await app(scope, receive, send_with_headers)

    def _is_allowed(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host, token = headers.get("host"), scope["path"].removeprefix("/").partition("/")[0]
        return (
            host in self.hosts
            and headers.get("origin") in (None, f"http://{host}")
            and secrets.compare_digest(token.encode(errors="replace"), self.token.encode())
        )
