"""The decorators, shared by routers and groups."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack, overload

from .._settings import Limiter
from .catalog import Catalog
from .declaration import Declaration
from .options import PromptOptions, ResourceOptions, ToolOptions, ViewOptions, checked
from .resources import Prompt, Resource, View
from .tool import Tool

F = TypeVar("F", bound=Callable[..., Any])


class Registry:
    """The decorators of `McpRouter` and `McpGroup`. They return the function unchanged."""

    _catalog: Catalog

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Declare a function that a model can call.

        ```python
        @mcp.tool(read_only=True)
        def search(text: str, db: Db) -> list[Ticket]: ...
        ```
        """
        return self._decorate(Tool, function, options)

    def resource(self, uri: str, /, **options: Unpack[ResourceOptions]) -> Callable[[F], F]:
        """Declare data that a host can read, at an exact URI or a template.

        ```python
        @mcp.resource("tickets://{ticket_id}")
        def ticket(ticket_id: int, db: Db) -> Ticket: ...
        ```
        """
        if not isinstance(uri, str):
            raise TypeError('A resource needs its URI: @mcp.resource("tickets://{ticket_id}").')
        decorator: Callable[[F], F] = self._decorate(Resource, None, options, uri=uri)
        return decorator

    def view(self, uri: str, /, **options: Unpack[ViewOptions]) -> Callable[[F], F]:
        """Declare a resource that returns HTML. Hosts show it with the results of tools that name it in `app=`.

        ```python
        @mcp.view("ui://helpdesk/chart", resource_domains=["https://cdn.example.com"])
        def chart() -> str: ...
        ```
        """
        if not isinstance(uri, str):
            raise TypeError('A view needs its URI: @mcp.view("ui://helpdesk/chart").')
        decorator: Callable[[F], F] = self._decorate(View, None, options, uri=uri)
        return decorator

    @overload
    def prompt(self, function: F, /, **options: Unpack[PromptOptions]) -> F: ...
    @overload
    def prompt(self, /, **options: Unpack[PromptOptions]) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, **options: Unpack[PromptOptions]) -> Any:
        """Declare messages that a user can start a conversation with.

        ```python
        @mcp.prompt
        def triage(ticket_id: int, db: Db) -> str: ...
        ```
        """
        return self._decorate(Prompt, function, options)

    def add_tool(self, function: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> None:
        """Declare a tool, at any time."""
        self.tool(**options)(function)

    def add_resource(self, uri: str, function: Callable[..., Any], /, **options: Unpack[ResourceOptions]) -> None:
        """Declare a resource, at any time."""
        self.resource(uri, **options)(function)

    def add_prompt(self, function: Callable[..., Any], /, **options: Unpack[PromptOptions]) -> None:
        """Declare a prompt, at any time."""
        self.prompt(**options)(function)

    def remove_tool(self, name: str) -> None:
        """Remove a tool. Calls that have begun still finish. Raises `KeyError` if there is none."""
        self._catalog.remove("tool", name)

    def remove_resource(self, uri: str) -> None:
        """Remove the resource or view that was declared with this URI or template."""
        resource = self._catalog.members["resource"].get(key := Resource.key_of(uri))
        if resource is not None and resource.remover:
            raise ValueError(f"Withdraw {uri!r} with {resource.remover}().")
        self._catalog.remove("resource", key)

    def remove_prompt(self, name: str) -> None:
        """Remove a prompt."""
        self._catalog.remove("prompt", name)

    def include(
        self,
        group: "McpGroup",
        *,
        prefix: str = "",
        dependencies: Sequence[Any] | None = None,
        tags: Sequence[str] | None = None,
    ) -> None:
        """Add a group's handlers, including later ones. `prefix` goes before names; URIs stay as they are."""
        if not isinstance(group, McpGroup):
            raise TypeError(f"include() takes an McpGroup, not {type(group).__name__}.")
        self._catalog.include(group._catalog, prefix, checked({"dependencies": dependencies, "tags": tags}))

    def _decorate(self, kind: type[Declaration], function: Any, options: Mapping[str, Any], **fields: Any) -> Any:
        def declare(function: F) -> F:
            self._catalog.add(kind.of(function, options, **fields))
            return function

        if isinstance(function, str):
            raise TypeError(f"Pass the name by keyword: @mcp.{kind.kind}(name={function!r}).")
        return declare if function is None else declare(function)


class McpGroup(Registry):
    """Handlers declared apart from the router, with dependencies, tags and other options in common.

    ```python
    billing = McpGroup(dependencies=[Depends(require_finance)], tags=["billing"])

    @billing.tool
    def refund(order_id: int) -> Refund: ...

    mcp.include(billing, prefix="billing_")
    ```
    """

    def __init__(
        self,
        *,
        dependencies: Sequence[Any] | None = None,
        tags: Sequence[str] | None = None,
        visible: Callable[..., Any] | None = None,
        rate_limit: Limiter | None = None,
    ) -> None:
        shared = {"dependencies": dependencies, "tags": tags, "visible": visible, "rate_limit": rate_limit}
        self._catalog = Catalog(checked(shared))
