"""Values that configure a router."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, fields
from enum import Enum
from typing import Any, TypedDict

from starlette.types import Lifespan

from ._fastapi import APIRoute

_PARSER_DEPTH = 128  # With the levels that a repair may add, this stays below what pydantic's parser accepts.


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on what clients can make a server hold or wait for. Times are seconds; counts are per process.

    ```python
    McpRouter(limits=Limits(call_timeout=300, max_body_bytes=1_000_000))
    ```
    """

    max_body_bytes: int = 16 * 1024 * 1024
    """The size of a request body."""
    large_body_bytes: int = 64 * 1024
    """A body over this size is read only after the endpoint's dependencies have accepted its request."""
    max_total_body_bytes: int = 128 * 1024 * 1024
    """The large bodies of all requests in progress. It counts as at least `max_body_bytes`."""
    max_json_depth: int = _PARSER_DEPTH
    """The depth of nesting in a request body. It can be lowered, not raised."""
    max_batch_size: int = 32
    """Messages in a batch, which only 2025-03-26 has."""
    call_timeout: float = 60
    """How long a call may take, from its first dependency until its handler returns. Also the wait for a body."""
    max_running_calls: int = 256
    """Handlers that run at once."""
    max_waiting_calls: int = 1024
    """Calls that wait for a turn to run. As many again may wait for a 2025 client's answer to a question."""
    max_tool_depth: int = 8
    """Levels of tools that call tools, below the client's call."""
    max_child_calls: int = 1000
    """Calls that one client's call makes through `Tools`, at all levels together."""
    max_queued_items: int = 128
    """Unsent messages per stream. Beyond it, the sender waits."""
    keep_alive: float = 15
    """Silence after which a comment is sent, so that proxies keep the connection."""
    write_timeout: float = 30
    """How long a write may wait for a client that does not read. Then the client is dropped."""
    page_size: int = 1000
    """Items in one page of a list."""
    max_list_bytes: int = 512 * 1024
    """One page of `tools/list`. A larger one loses the descriptions of nested fields, and then output schemas."""
    max_cursor_bytes: int = 4096
    """The size of a pagination cursor."""
    max_kept_bytes: int = 256 * 1024 * 1024
    """Results over `max_result_chars` that are kept for reading in parts. The oldest make room."""
    max_kept_bytes_per_caller: int = 32 * 1024 * 1024
    """The kept results of one caller. A single larger result is not kept."""
    kept_result_lifetime: float = 900
    """How long such a result is kept."""
    script_timeout: float = 10
    """How long a script may compute. Its waits for tools count only toward `call_timeout`."""
    max_script_bytes: int = 128 * 1024 * 1024
    """The memory of one script."""
    max_scripts: int = 8
    """Scripts that run at once, each in a process of its own. One identified caller can have half of them."""
    max_upload_bytes: int = 10 * 1024 * 1024
    """The size of one file that is sent to an upload link."""
    max_uploads_per_caller: int = 20
    """Upload links that one caller gets at once, and again in each `upload_lifetime`, across all workers."""
    max_total_upload_bytes: int = 512 * 1024 * 1024
    """What all callers can upload at once, and again in each `upload_lifetime`, across all workers."""
    upload_lifetime: float = 900
    """How long an upload link works, and then how long its file is kept."""
    answer_timeout: float = 600
    """The wait for a 2025 client's answer to a question."""
    max_questions_per_caller: int = 32
    """Calls of one identified caller that wait for a 2025 client's answer."""
    max_state_bytes: int = 64 * 1024
    """The size of the state that a client carries from a question to its answer."""
    state_lifetime: float = 600
    """How long the state that a client carries from a question to its answer stays valid."""
    max_rounds: int = 10
    """Rounds of questions in one call."""
    session_lifetime: float = 24 * 3600
    """How long a 2025 session's log level, subscriptions and end are remembered after its last change."""
    max_subscriptions: int = 10_000
    """Open subscription streams."""
    max_subscriptions_per_caller: int = 32
    """Open subscription streams of one identified caller."""
    max_subscribed_uris: int = 256
    """Resources in one subscription or session."""
    max_subscription_bytes: int = 64 * 1024
    """The size of the request that opens a subscription. It stays in memory while the subscription is open."""
    subscription_lifetime: float = 24 * 3600
    """How long a subscription stream stays open."""
    authorization_lease: float = 300
    """How long a subscription goes before its authorization is checked again."""
    task_timeout: float = 3600
    """How long one run of a task may take, for a tool without a `timeout` of its own."""
    task_lifetime: float = 24 * 3600
    """How long a task may take from its creation, waits included. Then it is dropped."""
    task_retention: float = 24 * 3600
    """How long a task's result is kept."""
    max_task_bytes: int = 1024 * 1024
    """The size of a task's arguments. They are read again at each poll, and written with each status message."""
    max_task_attempts: int = 5
    """How often a task is started when each worker that takes it dies. Then it fails."""
    max_tasks_per_caller: int = 100
    """Unfinished tasks of one caller, across all workers."""
    max_tasks: int = 10_000
    """Unfinished tasks, across all workers."""
    audit_lifetime: float = 30 * 24 * 3600
    """How long an entry of the audit log is kept."""
    max_audit_entries: int = 1_000_000
    """Entries of the audit log, across all workers. Those nearest to their end make room."""

    def __post_init__(self) -> None:
        for field in fields(self):
            or_zero = field.name == "max_waiting_calls"
            expect_number(f"Limits.{field.name}", getattr(self, field.name), whole=field.type is int, or_zero=or_zero)
        if self.max_json_depth > _PARSER_DEPTH:
            raise ValueError(f"Limits.max_json_depth can be at most {_PARSER_DEPTH}.")


@dataclass(frozen=True)
class Cache:
    """How long, in seconds, a client may reuse a result, and whether callers may share it.

    ```python
    @mcp.resource("docs://faq", cache=Cache(3600, public=True))
    ```
    """

    ttl: float = 0
    _: KW_ONLY
    public: bool = False

    def __post_init__(self) -> None:
        expect_number("Cache.ttl", self.ttl, or_zero=True)


@dataclass(frozen=True, eq=False)
class RateLimit:
    """Allows each caller `calls` every `per` seconds. One object is one bucket, however many tools it is given to.

    ```python
    @mcp.tool(rate_limit=RateLimit(10, per=60))
    ```
    """

    calls: int
    _: KW_ONLY
    per: float = 60
    burst: int | None = None
    """How many calls can come at once. Default: `calls`."""
    fail_open: bool = False
    """Allow calls while the backend is unreachable, instead of refusing them."""

    def __post_init__(self) -> None:
        expect_number("RateLimit.calls", self.calls, whole=True)
        expect_number("RateLimit.per", self.per)
        if self.burst is not None:
            expect_number("RateLimit.burst", self.burst, whole=True)


class RouterOptions(TypedDict, total=False):
    """For type checkers: the arguments of `APIRouter` that matter to an MCP endpoint. Any others are passed on too."""

    prefix: str
    tags: list[str | Enum] | None
    lifespan: Lifespan[Any] | None
    route_class: type[APIRoute]
    responses: dict[int | str, dict[str, Any]] | None
    deprecated: bool | None
    include_in_schema: bool
    generate_unique_id_function: Callable[[APIRoute], str]
    max_body_size: int | None
    form_limits: Any


Limiter = RateLimit | Callable[[Any], Awaitable[float | None]]
"""An application's own limiter takes the `CallContext`, and returns None to allow or the seconds to wait."""


def expect(kind: type, **settings: object) -> None:
    """Refuse a setting of the wrong type now, not in the first request that uses it. None is a setting left out."""
    for name, value in settings.items():
        if value is not None and not isinstance(value, list | tuple if kind is list else kind):
            wanted = "a list" if kind is list else kind.__name__
            raise TypeError(f"{name}= takes {wanted}, not {type(value).__name__}.")


def expect_positive(**settings: object) -> None:
    for name, value in settings.items():
        if value is not None:
            expect_number(f"{name}=", value, whole=True)


def expect_number(name: str, value: Any, *, whole: bool = False, or_zero: bool = False) -> None:
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (is_number and 0 <= value < math.inf and (value or or_zero)):
        wanted = f"a positive {'whole' if whole else 'finite'} number{' or 0' if or_zero else ''}"
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")
