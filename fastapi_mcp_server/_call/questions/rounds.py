"""What happens between the rounds of a call that asks questions.

A stateless client gets the questions in a result, with sealed state that carries the answers so far.
"""

import hashlib
import json
import time
from functools import partial

import anyio

from ..._log import logger
from ..._protocol.content import compact
from ..._protocol.errors import (
    INVALID_PARAMS,
    McpError,
    Rejection,
    ToolError,
)
from ..._protocol.jsonrpc import Result, optional
from ..._protocol.questions import InputRequired
from ..call import Call
from ..keys import ForeignKey, Refused, seal_state, unseal_state
from ..question_state import APPROVAL, QuestionState
from .ask import questions_of, refuse_after_writes, require_input
from .once import claim, offer

_STATE_FORMAT = 1
_ONCE_FORMAT = 2  # Adds `once_id`. A release that would not claim the answers refuses this format.


async def ask_client(call: Call, returned: InputRequired | None) -> Result | None:
    """Put the open questions to the client. Returns the result that ends this request, or None to run another round."""
    if call.parent is not None:
        if returned is not None:
            raise ToolError("It asks questions that only a client can answer. Call it directly.")
        return Result(type=b"input_required")  # The parent's round ends too, and the client's call asks.
    if returned is not None:
        require_input(call, returned)
    refuse_after_writes(call)  # Again, because a child can have been running while the question was put.
    questions = questions_of(call)
    _count_round(questions, call.limits.max_rounds)
    texts = {key: each["params"]["message"] for key, each in questions.open.items() if each["method"] == APPROVAL}
    if call.login and texts:
        await call.login.ask(call, list(texts.values()), questions.approved)
        questions.resume({key: {"confirm": questions.approved[text]} for key, text in texts.items()})
        return None
    answers = await call.delivery.ask(call, questions.open, partial(_input_required, call))
    if isinstance(answers, Result):
        return answers
    questions.resume(answers)
    return None


def _count_round(questions: QuestionState, limit: int) -> None:
    if questions.rounds >= limit:
        reasons = [
            f" The question {key!r} was asked again because {questions.repeat_reasons[key]}."
            if key in questions.repeat_reasons
            else f" The question {key!r} is still open."
            for key in questions.open
        ]
        raise ToolError(f"The call did not finish in {limit} rounds (Limits.max_rounds).{''.join(reasons)}")
    questions.rounds += 1


def _binding(call: Call) -> bytes:
    # The server's name keeps apart services that share a key and a path.
    server = call.endpoint.info["name"]
    parts = [
        "request state",
        call.owner,
        server,
        call.path,
        call.message.method,
        call.target.name,
        call.target.arguments,
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()


async def _input_required(call: Call) -> Result:
    """The result that holds the open questions, for a stateless client."""
    questions, limits = questions_of(call), call.limits
    state = questions.state
    if not questions.opaque:
        expires = time.time() + limits.state_lifetime
        answers = {key: answer for key, answer in questions.answers.items() if key in questions.shown}
        start = [_ONCE_FORMAT, expires, questions.once_id] if questions.once_id else [_STATE_FORMAT, expires]
        payload = [*start, questions.rounds, questions.shown, answers, questions.state]
        payload += [call.locale] if call.locale else []
        with anyio.fail_after(limits.call_timeout):  # The round's own timer has stopped, and a KMS can hang.
            await offer(call, questions)
            state = await seal_state(call.server, json.dumps(payload, ensure_ascii=False).encode(), _binding(call))
    if state is not None and len(state.encode()) > limits.max_state_bytes:
        raise ToolError(f"The answers and state exceed {limits.max_state_bytes} bytes (Limits.max_state_bytes).")
    return Result.of(compact(inputRequests=questions.open or None, requestState=state), type=b"input_required")


async def restore_answers(call: Call) -> None:
    """Read the state and the answers that a stateless client brought back."""
    token = optional(call.message.params, "requestState", str)
    responses = optional(call.message.params, "inputResponses", dict) or {}
    questions = questions_of(call)
    if questions.approved:  # This request has done so, and has begun another round with an approval.
        return
    try:
        if token is not None and len(token.encode()) > call.limits.max_state_bytes:
            raise Refused("it is larger than Limits.max_state_bytes")
        if token is None or questions.opaque:
            # Nothing says which questions these answer, so `Ask` ignores them. `context.answers` shows them.
            questions.state = token
            questions.answers = {key: answer for key, answer in responses.items() if isinstance(answer, dict)}
            return
        format_, expires, *fields = json.loads(await unseal_state(call.server, token, _binding(call)))
        if format_ == _ONCE_FORMAT:
            questions.once_id, *fields = fields
        elif format_ != _STATE_FORMAT:
            raise Refused("another release of this package made it")
        if expires < time.time():
            raise Refused("it is older than Limits.state_lifetime")
        questions.rounds, questions.shown, questions.answers, questions.state, *locale = fields
        # In another language a question would be another question, and its answer would not count.
        call.locale = locale[0] if locale else call.locale
    except ForeignKey as error:
        logger.warning(str(error))
        raise McpError(INVALID_PARAMS, str(error)) from None
    except Rejection:
        raise
    except Exception as error:
        # The text of any other exception could quote the state.
        logger.info("A requestState was refused: %s.", error if isinstance(error, Refused) else type(error).__name__)
        raise McpError(INVALID_PARAMS, "Invalid requestState.") from None
    questions.resume(responses)
    await claim(call, questions)
