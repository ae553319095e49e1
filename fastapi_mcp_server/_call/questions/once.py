"""Using an answer only once, although a stateless client can send the request that carries it any number of times.

A request claims the answers before its round, and afterward records how it ended. The record holds either that ending,
or the number of the attempt that may come next. The claim itself is the only token of that attempt's bucket, because
taking a token is what every backend does atomically. So a claim that is never settled, as after a crash, stays taken.
"""

import secrets
from contextlib import suppress

from ..._log import logger
from ..._protocol.errors import Rejection, ToolError
from ..._protocol.jsonrpc import Result
from ..._storage.bus import OTHER_MACHINE
from ..call import Call, Outcome
from ..cancelation import Canceled
from ..question_state import QuestionState

_FIELD = "state"
_OFFERED = "offered"
_FOREIGN = f"This answer is for a question that another machine asked, or that the store has lost. {OTHER_MACHINE}"
_CHECK = "Check whether it took effect before you make the call anew."
_ENDINGS = {
    "completed": "That call completed.",
    "task": "That call started a task.",
    "uncertain": f"That call was interrupted, or failed after its handler had run. {_CHECK}",
}
_UNSETTLED = f"That call is still running, or its end was not recorded. {_CHECK}"


def new_once_id() -> str:
    return secrets.token_urlsafe(16)


def _lifetime(call: Call) -> float:
    """Longer than any state of the call can be valid: each round seals a new one, with a lifetime of its own."""
    return call.limits.state_lifetime * (call.limits.max_rounds + 1)


async def offer(call: Call, questions: QuestionState) -> None:
    """Record that this store has asked. No other may honor the answers, because it cannot know if they were used."""
    if questions.once_id is not None:
        await call.server.bus.write(f"once:{questions.once_id}", _OFFERED, "1", _lifetime(call))


async def claim(call: Call, questions: QuestionState) -> None:
    """Raise unless this is the only request that may use the answers. While the backend is down, none may."""
    if questions.once_id is None:
        return
    bus, key = call.server.bus, f"once:{questions.once_id}"
    record = await bus.read(key)
    # Release 0.2.0 put a dot in its ids, and recorded no offer. Only Redis or PostgreSQL knows if those were used.
    if _OFFERED not in record and (bus.is_local or "." not in questions.once_id):
        logger.warning(_FOREIGN)
        raise ToolError(f"Nothing was run. {_FOREIGN} {_CHECK}")
    state = record.get(_FIELD, "0")
    if not state.isdigit() or await bus.take(f"{key}:{state}", 1 / _lifetime(call), 1):
        said = _ENDINGS.get(state, _UNSETTLED)
        raise ToolError(f"Nothing was run, because an earlier call has used this answer. {said}")
    questions.attempt = int(state)
    # A crash of PostgreSQL refills its buckets, and also keeps `settle` from writing. A record outlasts it.
    await bus.write(key, _FIELD, "running", _lifetime(call))


async def settle(call: Call, questions: QuestionState, outcome: Outcome) -> None:
    """Record how the request that holds the claim has ended."""
    if questions.attempt is not None:
        state = _ending(call, questions, outcome) or str(questions.attempt + 1)
        with suppress(Rejection):  # The backend is down, and has been logged. The claim stays taken.
            await call.server.bus.write(f"once:{questions.once_id}", _FIELD, state, _lifetime(call))


def _ending(call: Call, questions: QuestionState, outcome: Outcome) -> str | None:
    """None if the call had no effect, so that another request may use the answers."""
    if outcome.kind == "committed":
        return "completed"
    if outcome.kind == "paused":
        return "task" if isinstance(outcome.reply, Result) and outcome.reply.type == b"task" else None
    # A rollback does not undo a payment that a handler made before it was canceled, or before it returned.
    cause = call.round.rolled_back_by if call.round else None
    may_have_run = questions.has_run or cause is None or issubclass(cause, Canceled)
    return "uncertain" if questions.used_once and may_have_run else None
