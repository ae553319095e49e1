"""Questions to the client (elicitation, sampling and roots): their rules, and their answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .errors import ToolError

ELICIT, SAMPLE, LIST_ROOTS = "elicitation/create", "sampling/createMessage", "roots/list"
_METHODS = (ELICIT, SAMPLE, LIST_ROOTS)
_TOOL_BLOCKS = ("tool_use", "tool_result")
_BLOCKS = ("text", "image", "audio", *_TOOL_BLOCKS)


class Declined(ToolError):
    """The user said no (`action == "decline"`) or nobody answered (`"cancel"`). Uncaught, it is a tool error."""

    def __init__(self, action: Literal["decline", "cancel"], key: str) -> None:
        said = "The user declined the request" if action == "decline" else "A question was closed without an answer"
        why = " The user dismissed it, or the host could not show it, as when it runs unattended."
        super().__init__(f"{said}, so the call was not carried out.{why if action == 'cancel' else ''}")
        self.action = action
        """`"decline"` or `"cancel"`."""
        self.key = key
        """The question's `key=`, or else a key generated from its position in the handler."""


@dataclass(frozen=True)
class InputRequired:
    """Return this to send raw protocol requests instead of using `Ask`. Dependencies roll back, and the handler runs
    again with `context.answers` and `context.state`.

    ```python
    return InputRequired({"roots": {"method": "roots/list"}}, state={"step": 2})
    ```
    """

    requests: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    state: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.requests and self.state is None:
            raise ValueError("InputRequired needs requests, state or both.")
        for key, request in self.requests.items():
            if request.get("method") not in _METHODS:
                raise ValueError(f"InputRequired: the `method` of request {key!r} must be one of {_METHODS}.")


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The reply of the client's model."""

    text: str
    """The text blocks of `content`, joined."""
    content: list[dict[str, Any]]
    """Every content block, as the protocol's JSON."""
    model: str
    stop_reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Root:
    """A folder or file that the client lets servers work on."""

    uri: str
    name: str | None = None


def capability_for(request: Mapping[str, Any]) -> str:
    """The capability that a client needs in order to be sent this request."""
    params = request.get("params") or {}
    if request["method"] == ELICIT:
        return "elicitation.url" if params.get("mode") == "url" else "elicitation.form"
    if request["method"] == SAMPLE:
        return "sampling.tools" if uses_tools(params) else "sampling"
    return "roots"


def blocks_of(message: Mapping[str, Any]) -> list[Any]:
    """A message's content as a list. The protocol allows one block or a list of them."""
    content = message.get("content")
    return list(content) if isinstance(content, list | tuple) else [content]


def uses_tools(params: Mapping[str, Any]) -> bool:
    blocks = (block for message in params["messages"] for block in blocks_of(message))
    return "tools" in params or "toolChoice" in params or any(block["type"] in _TOOL_BLOCKS for block in blocks)


def check_conversation(messages: Any) -> None:
    """Raise `ValueError` for messages that a server must not send. The client's own error would name no cause."""
    if not isinstance(messages, list | tuple):
        raise ValueError("A sampling request needs a list of `messages`.")
    awaited: list[str] = []  # The ids of the previous message's tool_use blocks.
    for number, message in enumerate(messages, 1):
        where = f"Message {number} of the sampling request"
        if not isinstance(message, Mapping) or message.get("role") not in ("user", "assistant"):
            raise ValueError(f'{where} needs the `role` "user" or "assistant".')
        blocks = blocks_of(message)
        if not all(isinstance(block, Mapping) and block.get("type") in _BLOCKS for block in blocks):
            raise ValueError(f"{where} can hold only these kinds of content: {', '.join(_BLOCKS)}.")
        results = _ids(blocks, "tool_result", "toolUseId")
        if results != awaited or (results and (len(results) < len(blocks) or message["role"] != "user")):
            raise ValueError(
                f"{where} must hold one tool_result for each tool_use of the message before it. "
                "A message with results is the user's, and holds nothing else."
            )
        awaited = _ids(blocks, "tool_use", "id")
    if awaited:
        raise ValueError("The sampling request ends with a tool_use. Add a message with its tool_result.")


def _ids(blocks: list[Any], kind: str, field: str) -> list[str]:
    return sorted(str(block.get(field)) for block in blocks if block["type"] == kind)
