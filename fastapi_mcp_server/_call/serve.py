"""The order of a message, top to bottom. Only this file changes a call's phase.

check_caller       only before a large body is read: the endpoint's dependencies, which then roll back
serve              features' `around_message`
  _run_rounds      one round, and another after each answered question
    run_round      the endpoint's dependencies, `after_admission`, the session
      _dispatch    the method, such as `tools.call_tool`
                   (then every `yield` dependency closes, and so commits or rolls back)
  fail             turns any exception into what the client may see
background.py      runs after the transport has sent the reply
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, TypeVar

import anyio
from starlette.requests import ClientDisconnect

from .._fastapi import Solver
from .._log import logger
from .._protocol.errors import INTERNAL_ERROR, McpError, quote
from .._protocol.jsonrpc import Result, error_message
from .._protocol.shaping import ToolOutput
from .background import run_before_teardown
from .call import SCOPE_KEY, Call, Children, Outcome, Phase, Round
from .cancelation import Canceled
from .errors import effects_of, explain, log_internal_error
from .interruptions import as_exception, drop_tracebacks, unwrap
from .question_state import RoundEnded, Unanswered
from .questions.once import settle
from .questions.rounds import ask_client
from .threads import thread_turn
from .tools import finish

T = TypeVar("T")


class Stream(NamedTuple):
    """What a method returns to go on after its dependencies have closed, as a subscription does."""

    run: Callable[[], Awaitable[Result | None]]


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
    for around in reversed(server.around_message):
        proceed = partial(around, call, proceed)
    if call.parent is None:
        server.calls.add(call)
    try:
        if call.message.is_request:
            call.delivery.listen(call)
        outcome = await proceed()
        if call.questions is not None and call.parent is None:
            await settle(call, call.questions, outcome)
        return outcome
    finally:
        call.phase = Phase.ENDED if call.phase is Phase.ADMITTED else Phase.REFUSED
        call.cancelation.is_closed = True
        call.delivery.close(call)
        server.calls.discard(call)


async def _run_rounds(call: Call) -> Outcome:
    try:
        while True:
            try:
                answer = await run_round(call, _dispatch)
            except RoundEnded as pause:
                drop_tracebacks(pause)
                if (result := await (pause.then() if pause.then else ask_client(call, pause.returned))) is not None:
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
                    for admitted in server.after_admission:
                        await admitted(call)
                    await call.delivery.admit(call)
                    result = await step(call)
                    if solver.background is not None:
                        await run_before_teardown(call)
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
                    this_round.has_ended = True
                    if this_round.children is not None:
                        await _end_children(call, this_round.children)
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
        call.leave_slot()
    if aborted is not None:
        raise aborted
    if failure is not None:
        raise failure  # Also when a dependency swallowed it.
    return result


async def _end_children(call: Call, children: Children) -> None:
    """Stop a child that the handler did not wait for, so that none outlives its parent."""
    if call.cancelation.child is not None:
        call.cancelation.child.cancel("canceled")
    with anyio.CancelScope(shield=True):
        async with children.turn:
            pass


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
    """Call the method that the message names.

    An invalid message is refused here and no earlier, so that only an authenticated caller learns what was wrong.
    """
    message, server = call.message, call.server
    if message.error is not None:
        raise message.error
    if call.scope["method"] != "POST":
        method = server.methods[call.scope["method"]]
    elif not message.is_request:
        await call.delivery.receive(call)
        return None
    elif (named := server.methods.get(message.method or "")) and message.version in named.versions:
        method = named
    else:
        raise unknown_method(call)
    answer: Result | Stream | None = await method.function(call)
    return answer


def unknown_method(call: Call) -> McpError:
    message = call.message
    return call.delivery.unknown_method(f"Method not found in MCP {message.version}: {quote(message.method)}.")


async def fail(call: Call, error: Exception) -> Outcome:
    """Convert an exception to the client's reply. If that fails too, the reply is an internal error with no detail."""
    try:
        with anyio.fail_after(call.limits.call_timeout):
            told, code = await explain(call, unwrap(error))
            reply = await finish(call, told) if isinstance(told, ToolOutput) else told
        if isinstance(reply, McpError):
            error_message(call.message.id, reply)  # Fails here, not in the transport, if its data has no JSON form.
    except Exception as second:
        return Outcome(
            "failed", McpError(INTERNAL_ERROR, log_internal_error(call, second) + effects_of(call)), INTERNAL_ERROR
        )
    finally:
        drop_tracebacks(error)
    return Outcome("failed", reply, code)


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
