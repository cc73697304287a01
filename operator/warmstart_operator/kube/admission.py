"""The HTTPS server of an admission webhook, with a certificate that it makes at each start."""

import asyncio
import threading
from collections.abc import Callable
from datetime import UTC, datetime

from aiohttp import web

from warmstart_net.certificates import CA_LIFE, current_ca, current_server
from warmstart_net.listeners import EVERYWHERE, listen
from warmstart_net.tls import Certificate
from warmstart_operator.model.spec import Object

_LARGEST_REQUEST = 4 << 20  # the API server's own limit is 3 MiB


def serve_admission(host_name: str, port: int, review: Callable[[Object], Object]) -> bytes:
    """On a thread of its own. Returns the certificate that the API server must trust."""

    async def answer(request: web.Request) -> web.Response:
        try:
            response = await asyncio.to_thread(review, (await request.json())["request"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise web.HTTPBadRequest(text="this is no AdmissionReview of a pod") from None
        kind = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(kind | {"response": response})

    app = web.Application(client_max_size=_LARGEST_REQUEST)
    app.router.add_post("/pods", answer)
    ca, certificate = current_ca(None, now := datetime.now(UTC)), Certificate()
    certificate.load(current_server(None, ca, [host_name], now, CA_LIFE).pem)
    context, listener = certificate.listening, listen(EVERYWHERE, port)

    def run() -> None:
        web.run_app(app, sock=listener, ssl_context=context, handle_signals=False, print=None)

    threading.Thread(target=run, daemon=True).start()
    return ca.public_pem
