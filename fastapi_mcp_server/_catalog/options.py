"""The keyword arguments of the decorators and of the matching `add_` methods, and their checks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

from .._fastapi import is_async
from .._protocol.content import Annotations, Icon
from .._schema.repair import suggest
from .._schema.reshaping import Argument
from .._settings import Cache, Limiter, RateLimit, expect, expect_positive

Completions = Mapping[str, Callable[..., Any] | Sequence[str]]


class GuardOptions(TypedDict, total=False):
    dependencies: Sequence[Any]
    """As on a route: they run, and their values are not passed."""
    timeout: float
    """Seconds. Default: `Limits.call_timeout`."""
    protocol_versions: Sequence[str]
    """The revisions that are offered the handler. Other clients can neither list nor call it."""
    requires: Sequence[str]
    """Client capabilities without which a call is refused, such as `"sampling"` or `"elicitation.url"`."""
    visible: Callable[..., Any]
    """A predicate, which can take dependencies. Callers that it refuses can neither list nor call the handler."""
    scopes: Sequence[str]
    """Scopes that a caller needs, beyond those that a `Security` among the dependencies declares. Needs `auth`."""


class HandlerOptions(GuardOptions, total=False):
    name: str
    """Default: the function's name."""
    title: str
    """A name for people."""
    description: str
    """Default: the docstring, without its argument sections."""
    icons: Sequence[Icon]
    tags: Sequence[str]
    """Published in `_meta` as `fastapi-mcp-server/tags`."""
    meta: Mapping[str, Any]
    """Published as `_meta`."""
    opaque_state: bool
    """Send `InputRequired.state`, a string, without encrypting it. The application must protect the state itself."""


class SharedOptions(GuardOptions, total=False):
    """The options that one call can give to all the tools of a service or a server."""

    read_only: bool
    """Tells hosts that the tool changes nothing. This and the next three are hints, published only if given."""
    destructive: bool
    idempotent: bool
    open_world: bool
    confirm: bool | Callable[[dict[str, Any]], Any]
    """Ask the user before the tool runs: `True`, or a function from the arguments to the question."""
    internal: bool
    """Hide the tool from every client. Only the server's own tools can call it, through `Tools`."""
    show_secrets: bool
    """Let passwords, tokens and keys in the results of a route, a service or a server reach the model."""
    merge: bool
    """`False` sends a `PUT` with only the given fields, without reading the stored object first."""
    own_transaction: bool
    """The tool writes nothing through a session that middleware commits, so such middleware does not stop the start."""
    rate_limit: Limiter
    """Replaces the limit of the group or the router."""
    task: bool | Literal["required"]
    """Run as a task for clients that support tasks. With `"required"`, other clients are refused."""
    pinned: bool
    """Stay in `tools/list` on a router with `tool_search`."""
    max_result_chars: int | None
    """A larger result is kept, and the model reads it in parts. `None` is no limit. Default: the router's, or
    else 16,000 for a route or an OpenAPI operation."""
    output_schemas: bool
    """`False` lists the tool without its output schema. Results are still filtered. Default: as the router says."""


class ToolOptions(HandlerOptions, SharedOptions, total=False):
    input_schema: Mapping[str, Any]
    """A hand-written JSON Schema, published untouched and enforced. Needs the `standard` extra."""
    arguments: Mapping[str, Argument]
    """Renames, describes or fixes arguments, or gives them other defaults."""
    response_model: Any
    """Narrows the result to this type, as on a route. `None` publishes no output schema."""
    text_mirror: bool
    """`False` sends structured results without the same JSON as text. With `app`, only beside other content."""
    app: str
    """The URI of the view in which hosts show the tool's results."""
    visibility: Sequence[Literal["model", "app"]]
    """Who may call the tool: the model, this server's views, or by default both. Only hosts enforce this."""


class ExposeOptions(ToolOptions, total=False):
    method: str
    """Which HTTP method, if the function serves several."""
    path: str
    """Which path, with its prefixes, if the function serves several."""


class ResourceOptions(HandlerOptions, total=False):
    mime_type: str
    size: int
    """In bytes. For an exact URI only."""
    annotations: Annotations
    cache: Cache
    """The cache hint of reads."""
    response_model: Any
    completions: Completions
    """For each template variable: a list of values, or a function that suggests them."""


class ViewOptions(HandlerOptions, total=False):
    connect_domains: Sequence[str]
    """Origins that the page can reach with fetch or a WebSocket. Default: none."""
    resource_domains: Sequence[str]
    """Origins of the page's scripts, styles, images, fonts and media. Default: only what is inline."""
    frame_domains: Sequence[str]
    """Origins of frames inside the page."""
    base_uri_domains: Sequence[str]
    """Origins that the page's `<base>` can name."""
    permissions: Sequence[Literal["camera", "microphone", "geolocation", "clipboard_write"]]
    """Browser permissions that the page asks the host for. The host may refuse."""
    domain: str
    """A fixed origin for the page's sandbox, in the form that the host documents."""
    border: bool
    """Whether the host should draw a border around the page."""
    cache: Cache
    """The cache hint of reads."""


class PromptOptions(HandlerOptions, total=False):
    completions: Completions
    """For each argument: a list of values, or a function that suggests them."""


class MethodOptions(GuardOptions, total=False):
    tags: Sequence[str]
    """For `visible=` predicates."""
    response_model: Any


ADDED_UP = ("dependencies", "scopes", "tags", "visible")
"""The options of which a handler gets both its group's values and its own."""
HINTS = {
    "read_only": "readOnlyHint",
    "destructive": "destructiveHint",
    "idempotent": "idempotentHint",
    "open_world": "openWorldHint",
}
# Hosts validate a list as a whole, so one option of the wrong type would make them reject every entry.
_TYPES: dict[type, tuple[str, ...]] = {
    str: ("name", "title", "description", "mime_type"),
    bool: (
        *HINTS,
        "text_mirror",
        "opaque_state",
        "internal",
        "show_secrets",
        "merge",
        "own_transaction",
        "pinned",
        "output_schemas",
    ),
    int: ("size",),
    list: ("dependencies", "tags", "requires", "icons"),
    Mapping: ("meta", "completions", "arguments"),
    Annotations: ("annotations",),
    Cache: ("cache",),
}
_NULLABLE = ("response_model", "max_result_chars")  # For these, None is a choice, and not the same as leaving them out.


def checked(options: Mapping[str, Any], allowed: Collection[str] = ToolOptions.__optional_keys__) -> dict[str, Any]:
    """The options that are given, with a tuple for each of `ADDED_UP`. Raises for one that is unknown or wrong."""
    given = {key: value for key, value in options.items() if value is not None or key in _NULLABLE}
    for option in given.keys() - allowed:
        meant = suggest(option, allowed)
        raise TypeError(f"there is no option {option!r}" + (f"; did you mean {meant!r}" if meant else ""))
    for kind, names in _TYPES.items():
        expect(kind, **{name: given[name] for name in names if name in given})
    expect_positive(max_result_chars=given.get("max_result_chars"))
    check_limiter(given.get("rate_limit"))
    if callable(given.get("visible")):
        given["visible"] = [given["visible"]]
    if not (isinstance(visible := given.get("visible", ()), list | tuple) and all(map(callable, visible))):
        raise TypeError(f"visible= takes a function that says whether a caller may see a handler, not {visible!r}")
    if not isinstance(scopes := given.get("scopes", ()), list | tuple | set | frozenset):
        raise TypeError(f"scopes= takes a list of strings, not {scopes!r}")
    for option, kind in (("icons", Icon), ("requires", str), ("scopes", str), ("arguments", Argument)):
        items = given.get(option, ())
        if not all(isinstance(item, kind) for item in (items.values() if isinstance(items, Mapping) else items)):
            raise TypeError(f"each item of {option}= must be of type {kind.__name__}")
    if given.get("task", False) not in (True, False, "required"):
        raise ValueError('task= must be True, False or "required"')
    if not (isinstance(confirm := given.get("confirm", False), bool) or callable(confirm)):
        raise TypeError("confirm= takes True, or a function from the arguments to the question")
    return {key: tuple(value) if key in ADDED_UP else value for key, value in given.items()}


def layered(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Two sets of checked options as one. Guards, tags and changed arguments add up; otherwise `upper` wins."""
    merged = {**lower, **upper}
    for key in lower.keys() & upper.keys() & {*ADDED_UP, "arguments"}:
        merged[key] = (*lower[key], *upper[key]) if key in ADDED_UP else {**lower[key], **upper[key]}
    return merged


def check_limiter(limiter: Limiter | None) -> Limiter | None:
    if limiter is None or isinstance(limiter, RateLimit) or (callable(limiter) and is_async(limiter)):
        return limiter
    raise TypeError(f"a rate limit must be a RateLimit or an async function, not {limiter!r}")
