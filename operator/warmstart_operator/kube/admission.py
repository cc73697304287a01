"""The HTTPS server of an admission webhook."""

import threading
from collections.abc import Awaitable, Callable

from aiohttp import web

from warmstart_net.listeners import EVERYWHERE, listen
from warmstart_net.tls import Certificate
from warmstart_operator.model.spec import Object

_LARGEST_REQUEST = 4 << 20  # the API server's own limit is 3 MiB
_BACKLOG = 1024


def serve_admission(
    port: int, certificate: Certificate, review: Callable[[Object], Awaitable[Object]]
) -> None:
    """On a thread of its own."""

    async def answer(request: web.Request) -> web.Response:
        try:
            response = await review((await request.json())["request"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise web.HTTPBadRequest(text="this is no AdmissionReview of a pod") from None
        kind = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(kind | {"response": response})

    app = web.Application(client_max_size=_LARGEST_REQUEST)
    app.router.add_post("/pods", answer)
    context, listener = certificate.listening, listen(EVERYWHERE, port)

    def run() -> None:
        web.run_app(
            app,
            sock=listener,
            ssl_context=context,
            handle_signals=False,
            print=None,
            backlog=_BACKLOG,
        )

    threading.Thread(target=run, daemon=True).start()
