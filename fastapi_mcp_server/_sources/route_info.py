"""What a selection's predicate and hook are told of a route."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class RouteInfo:
    """One method of one route, as `where=` and `options=` of `expose_routes` see it.

    ```python
    mcp.expose_routes(where=lambda route: route.method == "GET" and route.path.startswith("/books"))
    ```
    """

    method: str
    """In capitals."""
    path: str
    """With its prefixes and mounts, as in `/api/books/{book_id}`."""
    name: str
    """The tool's name unless `options=` gives another: the function's name."""
    operation_id: str
    """As OpenAPI has it."""
    tags: frozenset[str]
    function: Callable[..., Any] | None = None
    """The function that you wrote, also where the route's class has wrapped it. None if the route has none."""
