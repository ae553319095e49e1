"""Which declarations exist for a caller, and whether the caller has their scopes."""

import inspect
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException as StarletteHTTPException

from .._catalog.declaration import Declaration
from .._catalog.handler import Handler, Predicate
from .._catalog.tool import Tool
from .._fastapi import name_of
from .._log import logger
from .._protocol.errors import INVALID_PARAMS, McpError, Rejection, ToolError, quote
from .call import Call
from .challenges import challenge
from .identity import Identity

D = TypeVar("D", bound=Declaration)


async def declared(call: Call, kind: str) -> list[Any]:
    """Every declaration of a kind, before any check of access. The catalog's own win over a source's."""
    members = call.server.catalog.members[kind]
    if not call.server.listers:
        return list(members.values())
    others = await from_sources(call, kind, None)
    merged = dict(members)
    for declaration in others:
        merged.setdefault(declaration.key, declaration)
    return list(merged.values())


async def from_sources(call: Call, kind: str, key: str | None) -> list[Any]:
    return [item for lister in call.server.listers for item in await lister(call, kind, key)]


async def named(call: Call, kind: str, key: str) -> Any:
    """The declaration with this key, or None, before any check of access."""
    return call.server.catalog.members[kind].get(key) or next(iter(await from_sources(call, kind, key)), None)


async def find(call: Call, kind: str, name: str) -> Any:
    """The tool or prompt of that name, if it exists for this caller."""
    if (found := await named(call, kind, name)) is None or not await exists(call, found):
        raise McpError(INVALID_PARAMS, f"Unknown {kind}: {quote(name)}.")
    return found


def has_scopes(call: Call, handler: Handler) -> bool:
    """Whether the caller has the handler's scopes. True without `auth`, where its dependencies alone decide."""
    return call.identity is None or call.plan(handler).graph.scopes.issubset(call.identity.scopes)


def require_scopes(call: Call, handler: Handler) -> None:
    if call.identity is not None and not has_scopes(call, handler):
        raise insufficient_scope(call, call.identity, call.plan(handler).graph.scopes)


def require_changes(call: Call, declaration: Declaration | None) -> None:
    """Refuse a tool that may write, if the user has allowed the host only to read."""
    if call.login and call.login.read_only and isinstance(declaration, Tool) and not declaration.read_only:
        name = "It" if declaration.internal else declaration.name
        raise ToolError(
            f"{name} was not run, because the user has not allowed this connection to make changes. "
            'They can connect again, and tick "Make changes".'
        )


def insufficient_scope(call: Call, identity: Identity, scopes: set[str]) -> Rejection:
    """Build the 403 for missing scopes. It names all that the request needs, so that one more login is enough."""
    needed = sorted(scopes | call.endpoint.graph.scopes)
    resource, wanted = call.server.settings.protected_resource, set(needed)
    if not call.message.stateless:
        # 2025 clients ask for only the scopes in the challenge, and would lose those that they already use here.
        declared = [call.plan(handler).graph.scopes for handler in call.server.handlers()]
        wanted |= set(resource.scopes if resource else ()).union(*declared).intersection(identity.scopes)
    header = challenge(resource, error="insufficient_scope", scopes=sorted(wanted))
    lacking = " ".join(scope for scope in needed if scope not in identity.scopes)
    message = f"This needs the scopes: {' '.join(needed)}. The login lacks {lacking}, which only the user can allow."
    return Rejection(403, 403, message, {"requiredScopes": needed}, {"www-authenticate": header})


async def exists(call: Call, declaration: Declaration) -> bool:
    if isinstance(declaration, Tool) and declaration.internal and not call.is_internal:
        return False
    return call.message.version in declaration.versions and (
        not declaration.predicates or bool(await visible(call, [declaration]))
    )


async def visible(call: Call, declarations: Sequence[D]) -> list[D]:
    """The declarations whose `visible=` predicates allow this caller. Each predicate is solved only once."""
    guarded: dict[Predicate, list[D]] = {}
    for declaration in declarations:
        for predicate in declaration.predicates:
            guarded.setdefault(predicate, []).append(declaration)
    hidden: set[D] = set()
    for predicate, members in guarded.items():
        if not (group := [item for item in members if item not in hidden]):
            continue
        try:
            verdicts = await _ask(call, predicate, group)
        except Exception as error:
            # The caller must see "unknown". Any other reply would show that the declaration exists.
            if not isinstance(error, StarletteHTTPException | RequestValidationError):
                logger.exception("visible=%s failed, so what it guards is hidden.", name_of(predicate.runner.function))
            verdicts = [False] * len(group)
        hidden.update(item for item, verdict in zip(group, verdicts, strict=True) if not verdict)
    return [declaration for declaration in declarations if declaration not in hidden]


async def _ask(call: Call, predicate: Predicate, group: Sequence[Declaration]) -> list[Any]:
    if not has_scopes(call, predicate):
        return [False] * len(group)
    plan = call.plan(predicate)
    injected = await call.solver.solve(plan.graph.tree) if plan.graph.tree else {}
    runner, own = predicate.runner, plan.arguments.own
    keywords = [{**injected, **dict.fromkeys(own, subject.item)} for subject in (group if own else group[:1])]
    if runner.is_async:
        verdicts = [await runner.run(call, {}, each) for each in keywords]
    else:
        verdicts = await run_in_threadpool(lambda: [runner.run(call, {}, each) for each in keywords])
    if any(isinstance(verdict, Awaitable) for verdict in verdicts):
        for coroutine in filter(inspect.iscoroutine, verdicts):
            coroutine.close()
        raise TypeError("The predicate returned an awaitable, which is always true. Declare it with `async def`.")
    return verdicts if own else verdicts * len(group)
