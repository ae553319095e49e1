"""The questions and answers of one call, across its rounds."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .._protocol.codec import JsonObject
from .._protocol.content import ToolResult
from .._protocol.jsonrpc import Result
from .._protocol.questions import InputRequired

APPROVAL = "approval"
"""In place of a question's method: it goes to the login's page, and never to the client."""


class Unanswered(BaseException):
    """Stops a handler at an open question. Not an `Exception`, so that `except Exception` does not run on past it."""


class RoundEnded(Exception):
    """What `yield` dependencies see when a call stops to ask a question or to become a task, so that they roll back."""

    def __init__(
        self, returned: InputRequired | None = None, then: Callable[[], Awaitable[Result]] | None = None
    ) -> None:
        super().__init__()
        self.then = then
        """Makes the call's result after the rollback. Without it, the open questions are asked."""
        self.returned = returned
        """The `InputRequired` that the handler returned, if that is what ended the round."""


def fingerprint(request: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:24]


@dataclass(repr=False)
class QuestionState:
    rounds: int = 0
    answers: JsonObject = field(default_factory=dict)
    shown: dict[str, str] = field(default_factory=dict)
    """The fingerprint of the question that each key was last asked with."""
    state: Any = None
    opaque: bool = False
    """Whether the handler has `opaque_state=True`, and so protects its own state."""
    once_id: str | None = None
    """Names the call in all its requests, from the first question whose answer may be used only once."""
    attempt: int | None = None
    """Set while this request holds the claim to those answers: how many requests held it before."""
    used_once: bool = False
    """Whether this request has given the application such an answer."""
    has_run: bool = False
    """Whether this request's handler may have done its work, whatever failed afterward."""
    approved: dict[str, bool] = field(default_factory=dict)
    """What the user has answered on the login's own page, by question."""
    open: dict[str, JsonObject] = field(default_factory=dict)
    """The questions that this round reached and that have no answer yet, by key."""
    repeat_reasons: dict[str, str] = field(default_factory=dict)
    """Why a question had to be asked again in this round, by key."""
    asked: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each question that this round has reached."""
    position: list[int] = field(default_factory=lambda: [0])
    """Counts the questions of this round, for their default keys. Each open `branch` adds a level."""

    def watched(self, handler: Callable[[], Any], is_async: bool) -> Callable[[], Any]:
        """The handler, made to set `has_run` as it returns anything but an error result."""

        def note(value: Any) -> Any:
            self.has_run |= not (isinstance(value, ToolResult) and value.is_error)
            return value

        async def run() -> Any:
            return note(await handler())

        return run if is_async else lambda: note(handler())

    def next_key(self) -> str:
        self.position[-1] += 1
        return "q" + ".".join(map(str, self.position))

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Number a block's questions apart, so that later keys do not depend on how many of them the block reaches."""
        self.position[-1] += 1
        self.position.append(0)
        try:
            yield
        finally:
            self.position.pop()

    def answer_to(self, key: str, digest: str) -> Any:
        """The answer, if it was given to exactly this question."""
        if self.asked.setdefault(key, digest) != digest:
            raise ValueError(f"Two different questions have the key {key!r}. Give each its own.")
        if key in self.shown and self.shown[key] != digest:
            self.repeat_reasons[key] = "its text or schema kept changing"
        return self.answers.get(key) if self.shown.get(key) == digest else None

    def ask(self, key: str, request: JsonObject, digest: str) -> None:
        self.open[key] = request
        self.shown[key] = digest
        self.answers.pop(key, None)

    def resume(self, responses: Mapping[str, Any]) -> None:
        """Begin the next round. An answer is ignored if its question was not asked, or has one already."""
        for key, response in responses.items():
            if key in self.shown and key not in self.answers and isinstance(response, dict):
                self.answers[key] = response
        self.open, self.repeat_reasons, self.asked, self.position = {}, {}, {}, [0]
