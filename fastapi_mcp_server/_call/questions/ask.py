"""Questions to the user, the client's model and the client."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Annotated, Any, Literal, TypeVar, overload
from urllib.parse import urlsplit

from fastapi import Depends
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json, to_json
from starlette.requests import HTTPConnection

from ..._protocol import shaping
from ..._protocol.client import missing_capabilities
from ..._protocol.codec import JsonObject, dump
from ..._protocol.content import Content, Message, compact
from ..._protocol.errors import ToolError
from ..._protocol.hosts import quirks_of
from ..._protocol.questions import (
    ELICIT,
    LIST_ROOTS,
    SAMPLE,
    Declined,
    InputRequired,
    Root,
    Sample,
    blocks_of,
    capability_for,
    check_conversation,
)
from ..._protocol.versions import NEWEST
from ..._schema.arguments import dotted
from ..call import SCOPE_KEY, Call
from ..question_state import APPROVAL, QuestionState, Unanswered, fingerprint
from .forms import form_schema
from .once import new_once_id

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
Model = TypeVar("Model", bound=BaseModel)

ASKING_METHODS = ("tools/call", "prompts/get", "resources/read")
_INSTEAD = " It has a question for the user, who can do this in the app itself, or through a host that can ask."


class _Confirmation(BaseModel, extra="forbid"):
    # Some hosts accept a form that has no fields without showing it to the user.
    confirm: bool = Field(True, title="Answer")


class _YesOrNo(BaseModel, extra="forbid"):
    confirm: Literal["Yes", "No"] = Field("Yes", title="Answer")


class _Unusable(Exception):
    """An answer that does not fit its question."""


class Asker:
    """Asks questions. No method waits: one without an answer ends the round, dependencies roll back, and the
    call runs again when the answer has come. So they are plain calls in `def` and `async def` alike.

    ```python
    def confirmed(ticket_id: int, ask: Ask) -> None:
        if not ask.confirm(f"Delete ticket {ticket_id}?"):
            raise ToolError("Nothing was deleted.")
    ```
    """

    def __init__(self, _call: Call | None = None, /) -> None:
        self._call = _call

    def supports(self, capability: str) -> bool:
        """Whether this client can be asked: `"elicitation.form"`, `"elicitation.url"`, `"sampling"`,
        `"sampling.tools"` or `"roots"`. Always False in a REST request."""
        call = self._call
        if call is None or call.message.method not in ASKING_METHODS:
            return False
        return call.supports(capability) and call.delivery.can_ask

    def confirm(self, message: str, *, key: str | None = None) -> bool:
        """Ask the user a yes-or-no question. If the host cannot ask, or closes it without an answer, the user of an
        `AuthorizationServer` gets a link to answer at. Otherwise a closed question raises `Declined`.

        The answer is used once: if the client sends the confirmed call again, the call does not run again.
        """
        return self._confirm(message, message, key)

    def _confirm(self, message: str, on_page: str, key: str | None = None) -> bool:
        questions = questions_of(call := self._current())
        key = key or questions.next_key()
        # Approvals last for one request, so asking the host again would lose them.
        is_by_link = questions.approved and key not in questions.shown
        try:
            if call.login is None or (self.supports("elicitation.form") and not is_by_link):
                if quirks_of(call.message.client_info).shows_true_false:
                    return self.form(message, _YesOrNo, key=key, once=True).confirm == "Yes"
                return self.form(message, _Confirmation, key=key, once=True).confirm
        except Declined as declined:
            if declined.action != "cancel":  # A host without a terminal cancels every question, and shows none.
                return False
            if call.login is None:
                raise
        params = {"message": on_page}
        return self._ask(f"{APPROVAL}:{key}", APPROVAL, params, lambda answer: answer["confirm"] is True, once=True)

    def form(self, message: str, model: type[Model], *, key: str | None = None, once: bool = False) -> Model:
        """Have the user fill in a form. Never use it for secrets: that is what `url` is for. Raises `Declined`.

        With `once`, the answer is used once, as that of `confirm` is.
        """

        def read(answer: JsonObject) -> Model:
            try:
                return model.model_validate_json(to_json(answer.get("content") or {}))
            except ValidationError as error:
                first = error.errors()[0]
                raise _Unusable(f"{dotted(first['loc'] or ['answer'])}: {first['msg']}") from None

        params = {"mode": "form", "message": message, "requestedSchema": form_schema(model)}
        return self._ask(key, ELICIT, params, read, once)

    def url(self, message: str, url: str, *, key: str | None = None, once: bool = False) -> None:
        """Send the user to a web page. Returning means that they agreed to open it, not that they have finished
        there: check your own records. Raises `Declined`."""
        if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
            raise ValueError("ask.url needs an absolute http(s) URL.")
        self._ask(key, ELICIT, {"mode": "url", "message": message, "url": url}, dict, once)

    def sample(
        self,
        messages: Content | Message | Sequence[Content | Message | Mapping[str, Any]],
        *,
        max_tokens: int = 1024,
        system_prompt: str | None = None,
        temperature: float | None = None,
        stop_sequences: Sequence[str] | None = None,
        model_preferences: Mapping[str, Any] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: Mapping[str, Any] | None = None,
        key: str | None = None,
        once: bool = False,
    ) -> Sample:
        """Have the client's model continue a conversation of text, images and audio. Mappings are messages in the
        protocol's own terms, as tool use needs. Raises `Declined`."""
        turns = messages if isinstance(messages, list | tuple) else [messages]
        params = compact(
            messages=[turn if isinstance(turn, Mapping) else shaping.message(turn, NEWEST) for turn in turns],
            maxTokens=max_tokens,
            systemPrompt=system_prompt,
            temperature=temperature,
            stopSequences=stop_sequences,
            modelPreferences=model_preferences,
            tools=tools,
            toolChoice=tool_choice,
        )
        return self._ask(key, SAMPLE, params, _read_sample, once)

    def roots(self, *, key: str | None = None, once: bool = False) -> list[Root]:
        """The folders and files that the client has open."""
        return self._ask(key, LIST_ROOTS, {}, _read_roots, once)

    @overload
    def together(self, a: Callable[[], T], b: Callable[[], U], /) -> tuple[T, U]: ...
    @overload
    def together(self, a: Callable[[], T], b: Callable[[], U], c: Callable[[], V], /) -> tuple[T, U, V]: ...
    @overload
    def together(self, *questions: Callable[[], Any]) -> tuple[Any, ...]: ...
    def together(self, *questions: Callable[[], Any]) -> tuple[Any, ...]:
        """Ask several questions in one round.

        ```python
        name, roots = ask.together(lambda: ask.form("Who are you?", Name), ask.roots)
        ```
        """
        answers = []
        for question in questions:
            with questions_of(self._call).branch() if self._call else nullcontext(), suppress(Unanswered):
                answers.append(question())
        if len(answers) < len(questions):
            raise Unanswered
        return tuple(answers)

    def _current(self) -> Call:
        if self._call is None or self._call.has_ended:
            raise RuntimeError(
                "Questions can be asked only during a tool call, a prompt or a resource read. "
                "In code that also runs elsewhere, check ask.supports(...) first."
            )
        if self._call.message.method not in ASKING_METHODS:
            raise ToolError("This needs an answer from the user, who cannot be asked in this kind of request.")
        if self._call.target.name is None:
            raise RuntimeError("An endpoint's dependency cannot ask questions. Give it to a handler or an McpGroup.")
        return self._call

    def _ask(self, key: str | None, method: str, params: JsonObject, read: Callable[[JsonObject], T], once: bool) -> T:
        call = self._current()
        questions = questions_of(call)
        if questions.opaque:
            raise RuntimeError("Ask keeps its answers in sealed state, so it cannot be used with opaque_state=True.")
        request = {"method": method, "params": params}
        key = key or questions.next_key()
        # An answer to the same question without `once` was never claimed, so it must not count.
        digest = fingerprint({**request, "once": True} if once else request)
        answer = questions.answer_to(key, digest)
        if answer is not None:
            questions.used_once |= once
            action = answer.get("action")
            if action in ("decline", "cancel"):
                raise Declined(action, key)
            try:
                if method == ELICIT and action != "accept":
                    raise _Unusable("`action` must be accept, decline or cancel")
                return read(answer)
            except _Unusable as problem:
                questions.repeat_reasons[key] = f"its answer was not valid ({problem})"
                if "requestedSchema" in params:
                    hint = f"{params['message']}\n\nThe last answer could not be used. {problem}"
                    request = {"method": method, "params": {**params, "message": hint}}
        _check_question(call, request)
        questions.ask(key, request, digest)
        if once and questions.once_id is None:
            questions.once_id = new_once_id()
        raise Unanswered


def questions_of(call: Call) -> QuestionState:
    if call.questions is None:
        declaration = call.target.declaration
        is_opaque = declaration is not None and declaration.opaque_state
        call.questions = QuestionState(opaque=is_opaque) if call.parent is None else questions_of(call.parent)
    return call.questions


def refuse_after_writes(call: Call) -> None:
    if writes := [*call.lineage()][-1].writes:
        latest = writes[-1].removeprefix("perhaps ")
        raise ToolError(
            f"The user cannot be asked now, because the call would start again and repeat {latest}, which has "
            "already run. Ask before the first call that changes anything."
        )


def _check_question(call: Call, request: Mapping[str, Any]) -> None:
    """Raise unless this client may be sent this request."""
    if any(each.guard for each in call.lineage()):
        raise ToolError("It asks the user a question, which a script cannot wait for. Call it outside a script.")
    refuse_after_writes(call)
    if request["method"] == APPROVAL and call.login:
        return
    if request["method"] == SAMPLE:
        check_conversation((request.get("params") or {}).get("messages"))
    if not call.supports(capability := capability_for(request)):
        # Declaring `elicitation` is enough for forms, unless the client has named its modes.
        needed = capability if call.supports("elicitation") else capability.removesuffix(".form")
        raise missing_capabilities([needed], call.message.version, _INSTEAD if request["method"] == ELICIT else "")
    if not call.delivery.can_ask:
        raise ToolError("This call asks a question, which needs `Accept: text/event-stream` before MCP 2026-07-28.")


def require_input(call: Call, wanted: InputRequired) -> None:
    """Open the questions of an `InputRequired` that a handler returned."""
    if call.message.method not in ASKING_METHODS:
        raise TypeError("Only a tool, prompt or resource can return InputRequired.")
    questions = questions_of(call)
    if questions.opaque and not isinstance(wanted.state, str | None):
        raise TypeError("With opaque_state=True, InputRequired.state must be a string.")
    for request in wanted.requests.values():
        _check_question(call, request)
    if questions.opaque:  # A stateless client has nowhere to carry earlier answers, so no revision keeps them.
        questions.answers, questions.shown = {}, {}
    for key, request in wanted.requests.items():
        plain = {"params": {}, **request}
        questions.ask(key, plain, fingerprint(plain))
    # Through JSON in every revision, so that the handler gets back the same thing in each.
    questions.state = from_json(dump(wanted.state))


def _read_sample(answer: JsonObject) -> Sample:
    blocks, model, stop_reason = blocks_of(answer), answer.get("model"), answer.get("stopReason")
    if not isinstance(model, str) or not all(isinstance(block, dict) for block in blocks):
        raise _Unusable("a sample needs `content` and `model`")
    text = "".join(block["text"] for block in blocks if isinstance(block.get("text"), str))
    return Sample(text=text, content=blocks, model=model, stop_reason=_text(stop_reason))


def _read_roots(answer: JsonObject) -> list[Root]:
    roots = answer.get("roots")
    if not isinstance(roots, list) or not all(isinstance(r, dict) and isinstance(r.get("uri"), str) for r in roots):
        raise _Unusable("`roots` must be a list of objects with a `uri`")
    return [Root(uri=root["uri"], name=_text(root.get("name"))) for root in roots]


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


async def get_ask(connection: HTTPConnection) -> Asker:
    """The provider behind `Ask`, for `app.dependency_overrides`."""
    return Asker(connection.scope.get(SCOPE_KEY))


Ask = Annotated[Asker, Depends(get_ask)]
"""Declare a parameter of this type to get an `Asker`."""
