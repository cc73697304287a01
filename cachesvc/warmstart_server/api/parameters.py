"""What the routes share: their parameters, and the check of who is asking."""

from typing import Annotated, Any

from fastapi import Depends, Header, Path, Query, Request
from pydantic import StringConstraints

from warmstart_core.formats.layout import HOLDER, POD_UID
from warmstart_core.formats.manifest import ENTRY_ID, NAMESPACE, SHA256, holds_weights
from warmstart_core.store import MAX_FOLLOWERS
from warmstart_core.store.service import HOLDER_HEADER
from warmstart_server.security.access import Action, Authenticator, Caller, forbidden

Namespace = Annotated[str, Path(pattern=f"^{NAMESPACE.pattern}$")]
EntryId = Annotated[str, Path(pattern=f"^{ENTRY_ID.pattern}$")]
Digest = Annotated[str, Path(pattern=f"^{SHA256.pattern}$")]
Sha256 = Annotated[str, StringConstraints(pattern=f"^{SHA256.pattern}$")]
Followers = Annotated[list[Sha256] | None, Query(max_length=MAX_FOLLOWERS)]
PodUid = Annotated[str, Path(pattern=f"^{POD_UID.pattern}$")]
HolderId = Annotated[str, Path(pattern=f"^{HOLDER.pattern}$")]
Holder = Annotated[str | None, Header(alias=HOLDER_HEADER, pattern=f"^{HOLDER.pattern}$")]

ENTRIES = "/namespaces/{namespace}/entries"
ENTRY = ENTRIES + "/{entry_id}"


def _needs(action: Action, *, or_shared: bool = False) -> Any:
    """In the path's namespace or, if it has none, in all."""

    async def check(request: Request) -> Caller:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        authenticator: Authenticator = request.app.state.authenticator
        caller = await authenticator.identify(token.strip() if scheme.lower() == "bearer" else "")
        namespace = request.path_params.get("namespace")
        is_open = or_shared and caller.namespace and namespace in request.app.state.shared
        if not (is_open or await caller.ask(action, namespace)):
            raise forbidden(action, namespace)
        if is_open and not may_see(caller, namespace, request.path_params.get("entry_id", "")):
            raise forbidden(action, namespace)
        return caller

    return Depends(check)


def may_see(caller: Caller, namespace: str | None, entry_id: str) -> bool:
    """Of a namespace that it may read, or that is shared. Weights are never shared."""
    return not holds_weights(entry_id) or caller.may(Action.READ, namespace)


Reader = Annotated[Caller, _needs(Action.READ)]
EntryReader = Annotated[Caller, _needs(Action.READ, or_shared=True)]
Writer = Annotated[Caller, _needs(Action.PUBLISH)]
Voucher = Annotated[Caller, _needs(Action.VOUCH)]
Remover = Annotated[Caller, _needs(Action.REMOVE)]
ReportReader = Annotated[Caller, _needs(Action.FOLLOW)]
Pinner = Annotated[Caller, _needs(Action.PIN)]
