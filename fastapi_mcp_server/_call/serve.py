"""The whole order of a call, top to bottom. Only this file changes a call's phase.

check_caller       only before a large body is read: the endpoint's dependencies, which then roll back
serve              features' `around_message`
  _run_rounds      one round, and another after each answered question
    run_round      the endpoint's dependencies, `after_admission`, the session
      _dispatch    the method, which finds the handler and checks its visibility and scopes
      run_handler  `on_retry`, `before_slot`, the slot, validation, the handler's dependencies, `before_handler`,
                   interceptors and the handler, encoding, the sanitizer, `before_result`
                   (then every `yield` dependency closes, and so commits or rolls back)
  fail             turns any exception into what the client may see
                   (then `after_questions`, for a call that has any)
run_background     after the transport has sent the reply
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import anyio
from pydantic_core import from_json
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from .._catalog.declarations import Declaration
from .._catalog.handler import Handler, Plan
from .._fastapi import Solver, is_async
from .._log import logger
from .._protocol.client import missing_capabilities
from .._protocol.content import ToolResult
from .._protocol.errors import INTERNAL_ERROR, McpError, quote
from .._protocol.jsonrpc import Result, error_message
from .._protocol.questions import InputRequired
from .._protocol.shaping import ToolOutput, tool_result
from .._schema.results import InvalidResult, unencodable, whole_output
from .call import SCOPE_KEY, Call, Outcome, Phase, Round
from .cancelation import Canceled
from .context import CallContext
from .errors import FailedResult, SanitizerFailed, explain, log_internal_error
from .feature import Invocation, Stream
from .interruptions import as_exception, drop_tracebacks, unwrap
from .question_state import RoundEnded, Unanswered
from .responses import read_returned
from .result_size import LARGE_RESULT_CHARS, warn_if_large
from .threads import extra_thread, in_thread, thread_turn

T = TypeVar("T")


async def check_caller(call: Call) -> Outcome | None:
    """Run the endpoint's dependencies for a partial message. Returns their refusal, if they refuse."""
    try:
        await run_round(call, _dispatch)
    except RoundEnded as passed:
        drop_tracebacks(passed)
    except ClientDisconnect:
        raise
    except Exception as error:
        call.message = call.message._replace(is_partial=False)  # So that hooks can read the little that is known.
        return await serve(call, error)
    finally:
        call.scope.pop(SCOPE_KEY, None)
    return None


async def serve(call: Call, rejection: Exception | None = None) -> Outcome:
    """Serve one message. With `rejection`, the request has been refused already, and no dependency runs."""
    server = call.server
    proceed = partial(_run_rounds, call) if rejection is None else partial(fail, call, rejection)
    for feature in reversed(server.hooks.around_message):
        proceed = partial(feature.around_message, call, proceed)
    server.calls.add(call)
    try:
        if call.message.is_request:
            call.delivery.listen(call)
        outcome = await proceed()
        for feature in server.hooks.after_questions if call.questions is not None else ():
            await feature.after_questions(call, outcome)
        return outcome
    finally:
        call.phase = Phase.ENDED if call.phase is Phase.ADMITTED else Phase.REFUSED
        call.cancelation.is_closed = True
        call.delivery.close(call)
        server.calls.remove(call)


async def _run_rounds(call: Call) -> Outcome:
    try:
        while True:
            try:
                answer = await run_round(call, _dispatch)
            except RoundEnded as pause:
                drop_tracebacks(pause)
                for feature in call.server.hooks.after_pause:
                    if (result := await feature.after_pause(call, pause)) is not None:
                        return Outcome("paused", result)
            else:
                return Outcome("committed", await answer.run() if isinstance(answer, Stream) else answer)
    except Exception as error:
        return await fail(call, error)


async def run_round(call: Call, step: Callable[[Call], Awaitable[T]]) -> T:
    """Run `step` inside the endpoint's dependencies. When this returns, everything has been committed."""
    server, graph, cancelation = call.server, call.endpoint.graph, call.cancelation
    this_round = _begin_round(call)
    solver = this_round.solver
    failure: BaseException | None = None
    aborted: asyncio.CancelledError | None = None
    try:
        # The cancel scope encloses the solver, because dependencies leave scopes of their own open in it.
        with anyio.CancelScope() as scope:
            async with solver:
                cancelation.arm(scope)
                try:
                    call.check()
                    if graph.tree is not None and graph.uses_threads:
                        async with thread_turn(call):
                            await solver.solve(graph.tree)
                    elif graph.tree is not None:
                        await solver.solve(graph.tree)
                    if call.message.is_partial:
                        raise RoundEnded
                    call.phase = Phase.ADMITTED
                    for feature in server.hooks.after_admission:
                        await feature.after_admission(call)
                    await call.delivery.admit(call)
                    result = await step(call)
                    await call.delivery.before_commit(call)
                    call.check()
                except BaseException as error:
                    if isinstance(error, asyncio.CancelledError) and _server_aborted(call):
                        aborted = error
                        cancelation.arm(None)
                        cancelation.shut_down()
                    failure = _for_dependencies(call, error)
                    this_round.rolled_back_by = type(unwrap(failure))
                    if failure is error:
                        raise
                    raise failure from (error if isinstance(error, SystemExit) else None)
                finally:
                    cancelation.arm(None)
                    cancelation.set_timeout(None)
    except Unanswered:
        raise RuntimeError(
            "A dependency asked a question after the handler had ended. Ask before its `yield`."
        ) from None
    except Exception as error:
        # A dependency may translate a handler's error, as on a route, but not undo a question or a cancelation.
        if not isinstance(failure, RoundEnded | Canceled):
            raise
        if unwrap(error) is not failure:
            logger.warning("A dependency raised while it rolled back.", exc_info=error)
    finally:
        solver.release()
        if this_round.slot_owner is not None:
            server.capacity.slots.release(this_round.slot_owner)
    if aborted is not None:
        raise aborted
    if failure is not None:
        raise failure  # Also when a dependency swallowed it.
    return result


def _begin_round(call: Call) -> Round:
    # In the first round, dependencies write to the request's own scope, as on a route. Later rounds get a clean copy,
    # so that nothing cached in the scope stands in for a new check of the credentials.
    if call.round is not None:
        call.scope.pop(SCOPE_KEY, None)
        call.scope = dict(call.message.scope)
    call.scope[SCOPE_KEY] = call
    is_repeat = call.round is not None or call.delivery.task_id is not None
    call.phase, call.round = Phase.AUTHORIZING, Round(Solver(call.scope, call.delivery.channel.receiver), is_repeat)
    call.cancelation.set_timeout(call.limits.call_timeout)
    return call.round


async def _dispatch(call: Call) -> Result | Stream | None:
    """Call the method that the message names, and then the application's handler if the method returns one.

    An invalid message is refused here and no earlier, so that only an authenticated caller learns what was wrong.
    """
    message, server = call.message, call.server
    if message.error is not None:
        raise message.error
    if call.scope["method"] != "POST":
        answer = await server.http_methods[call.scope["method"]](call)
    elif not message.is_request:
        await call.delivery.receive(call)
        return None
    elif (method := server.methods.get(message.method or "")) and message.version in method.versions:
        answer = await method.function(call)
    else:
        raise unknown_method(call)
    if not isinstance(answer, Invocation):
        return answer
    encoded = await run_handler(call, answer)
    if isinstance(encoded, ToolOutput):
        if encoded.is_error:
            raise FailedResult(encoded)
        return await _sanitize(call, encoded, answer.note)
    result: Result = encoded if answer.finish is None else await answer.finish(encoded)
    return result


def unknown_method(call: Call) -> McpError:
    message = call.message
    return call.delivery.unknown_method(f"Method not found in MCP {message.version}: {quote(message.method)}.")


async def run_handler(call: Call, invocation: Invocation) -> Any:
    """Call a handler with its dependencies, and return its encoded value while they are still open."""
    hooks, handler, params = call.server.hooks, invocation.handler, call.message.params
    if isinstance(handler, Declaration):
        if handler.requires and (missing := [name for name in handler.requires if not call.supports(name)]):
            raise missing_capabilities(missing, call.message.version)
        for feature in hooks.on_retry if "requestState" in params or "inputResponses" in params else ():
            await feature.on_retry(call)
    for feature in hooks.before_slot:
        await feature.before_slot(call, invocation)
    await call.delivery.take_turn(call, handler.timeout)
    if invocation.prepare is not None:
        await invocation.prepare()

    plan = call.plan(handler)
    values = invocation.validate(plan)
    keywords = {name: values[key] for name, key in plan.own}
    keywords.update(await solve(call, plan, values))
    if invocation.extra:
        keywords = {**invocation.extra, **keywords}  # What is injected always wins over an argument of the same name.
    call.check()
    for feature in hooks.before_handler:
        await feature.before_handler(call, invocation)
    if handler.solves_its_own:
        await call.solver.close()
        call.check()

    # With a cancel scope of its own, a canceled handler leaves running what its dependencies started in task groups.
    if plan.graph.has_teardown or call.endpoint.graph.has_teardown:
        with anyio.CancelScope() as scope:
            outer = call.cancelation.arm(scope)
            try:
                value = await _call_handler(call, handler, keywords, invocation.encode)
            finally:
                call.cancelation.arm(outer)
    else:
        value = await _call_handler(call, handler, keywords, invocation.encode)
    call.check()
    if isinstance(value, InputRequired):
        raise RoundEnded(value)
    return value.value if type(value) is _Encoded else invocation.encode(value)


async def solve(call: Call, plan: Plan, values: dict[str, Any]) -> dict[str, Any]:
    """Solve the dependencies of a handler, for a call that has its slot."""
    if plan.graph.tree is None:
        return {}
    if not plan.graph.uses_threads:
        return await call.solver.solve(plan.graph.tree, values)
    with extra_thread():
        return await call.solver.solve(plan.graph.tree, values)


class _Encoded(NamedTuple):
    """A `def` handler's value that has already been encoded in a thread."""

    value: Any


async def _call_handler(call: Call, handler: Handler, keywords: dict[str, Any], encode: Callable[[Any], Any]) -> Any:
    function: Callable[[], Any] = partial(handler.function, **keywords)
    if call.questions is not None:
        function = call.questions.watched(function, handler.is_async)
    if interceptors := call.server.policy.interceptors:
        call_next: Callable[[], Awaitable[Any]] = function if handler.is_async else partial(in_thread, function)
        context = CallContext(call)
        for interceptor in reversed(interceptors):
            call_next = partial(interceptor, context, call_next)
        value = await call_next()
        if not handler.is_async:
            value = await in_thread(_encode_in_thread, lambda: value, encode)
    else:
        value = await (function() if handler.is_async else in_thread(_encode_in_thread, function, encode))
    return await read_returned(value, call.solver, call.limits.max_body_bytes) if isinstance(value, Response) else value


def _encode_in_thread(function: Callable[[], Any], encode: Callable[[Any], Any]) -> Any:
    value = function()
    return value if isinstance(value, Response | InputRequired) else _Encoded(encode(value))


async def _sanitize(call: Call, output: ToolOutput, note: str | None = None) -> Result:
    """Pass a tool's result through the app's sanitizer, and encode it.

    The text copy of structured content is made afterwards, so that it cannot keep what the sanitizer removed.
    """
    if (sanitizer := call.server.policy.sanitizer) is not None:
        structured = None if output.structured is None else from_json(output.structured)
        seen = ToolResult(output.blocks, structured=structured, is_error=output.is_error, meta=output.meta)
        context = CallContext(call)
        try:
            clean = await (sanitizer(seen, context) if is_async(sanitizer) else in_thread(sanitizer, seen, context))
            if not isinstance(clean, ToolResult):
                raise TypeError(f"A sanitizer must return a ToolResult, not {type(clean).__name__}.")
            # A sanitizer that builds a new result must not turn a call that rolled back into a success.
            output = whole_output(replace(clean, is_error=clean.is_error or output.is_error), output.mirror)
        except Exception as error:
            raise SanitizerFailed from error
    try:
        for feature in call.server.hooks.before_result:
            output = await feature.before_result(call, output)
        result = tool_result(output, call.message.version, note)
    except (TypeError, ValueError) as error:
        raise InvalidResult(unencodable(error)) from None
    if len(result.members) > LARGE_RESULT_CHARS:
        warn_if_large(call, output)
    return result


async def fail(call: Call, error: Exception) -> Outcome:
    """Convert an exception to the client's reply. If that fails too, the reply is an internal error with no detail."""
    try:
        with anyio.fail_after(call.limits.call_timeout):
            told, code = await explain(call, unwrap(error))
            reply = await _sanitize(call, told) if isinstance(told, ToolOutput) else told
        if isinstance(reply, McpError):
            error_message(call.message.id, reply)  # Fails here, not in the transport, if its data has no JSON form.
    except Exception as second:
        return Outcome("failed", McpError(INTERNAL_ERROR, log_internal_error(call, second)), INTERNAL_ERROR)
    finally:
        drop_tracebacks(error)
    return Outcome("failed", reply, code)


async def run_background(call: Call, outcome: Outcome) -> None:
    """Run the call's background tasks, if it has committed."""
    if outcome.kind == "committed" and (background := call.solver.background) is not None:
        try:
            await background()
        except Exception:
            logger.exception("A background task failed.")
    call.scope.pop(SCOPE_KEY, None)  # This reference cycle would keep the arguments until a garbage collection.
    call.request.scope.pop(SCOPE_KEY, None)  # With the app's own credential, dependencies have a copy of the scope.


def _server_aborted(call: Call) -> bool:
    """Whether a `CancelledError` means that the ASGI server is canceling the request's task.

    Otherwise the call was canceled, or the handler awaited something that was.
    """
    task = asyncio.current_task()
    return call.cancelation.reason is None and task is not None and task.cancelling() > 0


def _for_dependencies(call: Call, error: BaseException) -> BaseException:
    """Turn an interruption into an `Exception`, which is what dependencies roll back on."""
    error = as_exception(error, call.cancelation.reason)
    if isinstance(error, asyncio.CancelledError | SystemExit):
        return RuntimeError(f"The handler raised {type(error).__name__}.")
    return error
