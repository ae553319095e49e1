"""Calling a handler of any kind, inside a round. `tools.py` puts a tool's own steps between these."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import anyio
from starlette.responses import Response

from .._catalog.declaration import Declaration
from .._catalog.handler import Handler, Plan
from .._protocol.client import missing_capabilities
from .._protocol.codec import JsonObject
from .._protocol.questions import InputRequired
from .._schema.arguments import Unknown
from .call import Call
from .context import CallContext
from .question_state import RoundEnded
from .questions.rounds import restore_answers
from .responses import read_returned
from .threads import extra_thread, in_thread

T = TypeVar("T")


async def invoke(
    call: Call,
    handler: Handler,
    arguments: JsonObject,
    encode: Callable[[Any], T],
    unknown: Unknown = "ignore",
    prepare: Callable[[], Awaitable[None]] | None = None,
) -> T:
    """Call a handler with its dependencies, and return its encoded value while they are still open.

    `prepare` runs once the call has its slot and its final locale.
    """
    if isinstance(handler, Declaration):
        await begin(call, handler)
    await call.delivery.take_turn(call, handler.timeout)
    if prepare is not None:
        await prepare()
    plan, strict = call.plan(handler), unknown != "ignore" and call.server.settings.strict_arguments
    values, arguments = plan.arguments.bind(arguments, strict=strict, unknown=unknown)
    return await run(call, handler, plan, arguments, await solve(call, plan, values), encode)


async def begin(call: Call, declaration: Declaration) -> None:
    """Refuse a client that lacks a capability, and take in the answers that the request brings."""
    if missing := [name for name in declaration.requires if not call.supports(name)]:
        raise missing_capabilities(missing, call.message.version)
    if call.message.has_answers:
        await restore_answers(call)


async def solve(call: Call, plan: Plan, values: dict[str, Any]) -> dict[str, Any]:
    """The values of the runner's parameters: its own arguments, and its dependencies. The call must have its slot."""
    own = {key: values[key] for key in plan.arguments.own}
    if plan.graph.tree is None:
        return own
    if not plan.graph.uses_threads:
        return own | await call.solver.solve(plan.graph.tree, values)
    with extra_thread():
        return own | await call.solver.solve(plan.graph.tree, values)


class _Encoded(NamedTuple):
    """A `def` handler's value. It is encoded in the handler's thread, because reading an ORM row can block."""

    value: Any


async def run(
    call: Call, handler: Handler, plan: Plan, arguments: JsonObject, values: dict[str, Any], encode: Callable[[Any], T]
) -> T:
    """Run the interceptors and the runner, and encode what they return."""
    call.check()
    runner, value = handler.runner, None
    work = partial(runner.run, call, arguments, values)
    if call.questions is not None:
        work = partial(call.questions.watched(work, runner.is_async))
    if call.server.interceptors or not runner.is_async:
        work = partial(_intercepted, call, work, runner.is_async, encode)
    if plan.graph.has_teardown or call.endpoint.graph.has_teardown:
        # In a scope of its own, a canceled handler leaves running what its dependencies started in task groups.
        with anyio.CancelScope() as scope:
            outer = call.cancelation.arm(scope)
            try:
                if isinstance(value := await work(), Response):
                    value = await read_returned(call, value)
            finally:
                call.cancelation.arm(outer)
    elif isinstance(value := await work(), Response):
        value = await read_returned(call, value)
    call.check()
    if isinstance(value, InputRequired):
        raise RoundEnded(value)
    encoded: T = value.value if type(value) is _Encoded else encode(value)
    return encoded


async def _intercepted(call: Call, work: Callable[[], Any], is_async: bool, encode: Callable[[Any], Any]) -> Any:
    if not call.server.interceptors:
        return await (work() if is_async else in_thread(_encode_in_thread, work, encode))
    call_next: Callable[[], Awaitable[Any]] = work if is_async else partial(in_thread, work)
    for interceptor in reversed(call.server.interceptors):
        call_next = partial(interceptor, CallContext(call), call_next)
    value = await call_next()
    return value if is_async else await in_thread(_encode_in_thread, lambda: value, encode)


def _encode_in_thread(work: Callable[[], Any], encode: Callable[[Any], Any]) -> Any:
    value = work()
    return value if isinstance(value, Response | InputRequired) else _Encoded(encode(value))
