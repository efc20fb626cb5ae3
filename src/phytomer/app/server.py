"""The start and the end of the local server."""

import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from phytomer.app.routes import create_routes
from phytomer.app.security import LOOPBACK_ADDRESS, AccessGuard
from phytomer.app.session import AppSession
from phytomer.errors import SettingError

# A measurement in the background would otherwise stall an edit for 5 ms at each NumPy call.
SWITCH_INTERVAL_SECONDS = 0.0005
TOKEN_BYTES, SHUTDOWN_TIMEOUT_SECONDS = 24, 5


def serve_app(directory: Path | None, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve the app for `directory` until it is interrupted. `port` 0 takes a free one.

    `on_ready` gets the address, with its token, once connections are accepted.
    """
    session = AppSession(directory and Path(os.path.abspath(directory)))
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise SettingError(f"port {port} is in use or not allowed; omit --port") from error
    with listener, closing(session), suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        token, nonce = secrets.token_hex(TOKEN_BYTES), secrets.token_hex(TOKEN_BYTES)
        app = Starlette(routes=[Mount(f"/{token}", routes=create_routes(session, nonce))])
        config = uvicorn.Config(
            AccessGuard(app, token, port, nonce),
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        # uvicorn raises the signal again after its shutdown; the session must still be closed.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
        on_ready(f"http://{LOOPBACK_ADDRESS}:{port}/{token}/")
        uvicorn.Server(config).run([listener])
