"""An application's own extension: a capability, and methods that are declared like tools."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

from pydantic_core import from_json

from .._protocol.codec import JsonObject, dump
from .._protocol.jsonrpc import Result
from .._protocol.versions import ProtocolVersion
from .._schema.results import InvalidResult, Output
from .catalog import Catalog
from .declaration import Declaration
from .group import F, Registry
from .handler import Plan, prefix_errors
from .options import MethodOptions, checked

_LABEL = r"[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_IDENTIFIER = re.compile(rf"{_LABEL}(?:\.{_LABEL})*/[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?")
_METHOD = re.compile(r"[A-Za-z0-9_.-]+(?:/[A-Za-z0-9_.-]+)+")
_RESERVED = re.compile(
    r"(?:completion|elicitation|logging|notifications|prompts|resources|roots|sampling|server|skills|subscriptions"
    r"|tasks|tools|ui)/|rpc\."
)


class Method(Declaration):
    kind = "method"
    allowed = MethodOptions.__optional_keys__ | {"name"}
    text_arguments = False
    translatable = False

    def _validate(self) -> None:
        if not _METHOD.fullmatch(self.name):
            raise ValueError("a name must have a namespace and a verb, as in 'search/query'")
        if reserved := _RESERVED.match(self.name):
            raise ValueError(f"names that begin with {reserved[0]!r} belong to the protocol")
        if self.runner.takes_any_argument:
            raise TypeError("**keywords cannot be validated. Name the parameters, or take one model")
        _ = self._output

    @cached_property
    def _output(self) -> Output:
        return self.runner.output(self.response_model)

    def entry(self, plan: Plan, version: ProtocolVersion) -> bytes:
        return b""  # No list shows methods.

    def result(self, value: Any) -> Result:
        output = self._output.tool_output(value)
        if output.blocks or output.is_error:
            raise InvalidResult("a method must return a model, a dict or None")
        fields: JsonObject = from_json(output.structured or b"{}")
        meta = fields.pop("_meta", None)
        if "resultType" in fields or not isinstance(meta, dict | None):
            raise InvalidResult("`resultType` belongs to the protocol, and `_meta` must be an object")
        return Result.of(fields, meta)


class McpExtension(Registry):
    """A capability of your own, with its methods and any tools, resources and prompts that belong to it.

    ```python
    search = McpExtension("com.example/search", {"fuzzy": True})

    @search.method("search/query")
    def query(text: str, db: Db) -> Hits: ...

    mcp.add_extension(search)
    ```

    Args:
        identifier: A reversed domain name of yours, a slash and a name.
        settings: What is advertised under that identifier.
        dependencies: Run before each of the extension's handlers.
        visible: A predicate. Callers that it refuses can neither list nor call the extension's handlers.
    """

    def __init__(
        self,
        identifier: str,
        settings: Mapping[str, Any] | None = None,
        *,
        dependencies: Sequence[Any] | None = None,
        visible: Callable[..., Any] | None = None,
    ) -> None:
        with prefix_errors(f"Extension {identifier!r}"):
            if not _IDENTIFIER.fullmatch(identifier):
                raise ValueError("an identifier is a reversed domain name and a name, as in 'com.example/search'")
            if not isinstance(settings, Mapping | None):
                raise TypeError("its settings must be a mapping")
            self.settings: JsonObject = from_json(dump(dict(settings or {})))
        self.identifier = identifier
        self._catalog = Catalog(checked({"dependencies": dependencies, "visible": visible}))

    def method(self, name: str, /, **options: Unpack[MethodOptions]) -> Callable[[F], F]:
        """Answer requests for this method. Plain parameters are its `params`, and the return value is its result."""
        if not isinstance(name, str):
            raise TypeError('A method needs its name: @extension.method("search/query").')
        decorator: Callable[[F], F] = self._decorate(Method, None, {**options, "name": name})
        return decorator
