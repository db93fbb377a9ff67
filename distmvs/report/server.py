"""A viser server that only its own user can reach, and that reaches nobody."""

from __future__ import annotations

import contextlib
import io
import secrets
from http import HTTPStatus
from typing import Any
from unittest import mock

import viser
import websockets.asyncio.server


class PrivateServer(viser.ViserServer):
    """Loopback alone would still let in any page that the browser has open, and every user of the machine.

    So each request must start with a random token. viser has no hook for that, hence the wrapped `serve`.
    """

    def __init__(self, port: int) -> None:
        self._prefix = f"/{secrets.token_urlsafe(16)}"
        serve = websockets.asyncio.server.serve
        wrapped = []

        def serve_with_token(*arguments: Any, process_request: Any, **options: Any) -> Any:
            def guarded(connection: Any, request: Any) -> Any:
                start, request.path = request.path[: len(self._prefix)], request.path[len(self._prefix) :]
                if not secrets.compare_digest(start.encode(errors="replace"), self._prefix.encode()):
                    return connection.respond(HTTPStatus.FORBIDDEN, "Open the address that `distmvs view` printed.\n")
                return process_request(connection, request)

            wrapped.append(True)
            return serve(*arguments, process_request=guarded, **options)

        banner = contextlib.redirect_stdout(io.StringIO())  # it would show the address without the token
        with mock.patch.object(websockets.asyncio.server, "serve", serve_with_token), banner:
            super().__init__("127.0.0.1", port, "distmvs", verbose=False)
        if not wrapped:
            self.stop()
            raise RuntimeError("This release of viser cannot be guarded with a token")

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.get_port()}{self._prefix}/"

    def request_share_url(self, verbose: bool = True) -> None:
        """viser would publish the scene through its own relay."""
