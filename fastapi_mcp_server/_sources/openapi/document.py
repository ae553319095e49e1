"""Reading an OpenAPI document, and following its references."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar
from urllib.parse import unquote

import yaml

from ..._protocol.codec import JsonObject

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
MAX_DOCUMENT_BYTES = 64 * 1024 * 1024
_MAX_HOPS = 32
_MAX_DEPTH = 200


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """OpenAPI's YAML has JSON's types. PyYAML would read `no` as false and `2026-01-01` as a date."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {}


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


def parse(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError as error:
        if data.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            raise ValueError(f"it is not valid JSON: {error}") from None
    try:
        _check_size(data)
        return yaml.load(data, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is neither JSON nor valid YAML: {' '.join(str(error).split())}") from None


def _check_size(data: bytes) -> None:
    """Deep nesting crashes the process in libyaml's loader, and a few lines of aliases can stand for gigabytes."""
    size = 0
    anchors: dict[str | None, int] = {}
    enclosing: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, size))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = enclosing.pop()
            anchors[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = len(event.value)
            size += len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            size += anchors.get(event.anchor, 0)
        size += 1
        if size > MAX_DOCUMENT_BYTES or len(enclosing) > _MAX_DEPTH:
            raise ValueError("it is nested too deeply, or is too large once its aliases are written out")


class Document:
    def __init__(self, content: Any) -> None:
        if not isinstance(content, Mapping) or not re.match(r"3\.[01]\b", str(content.get("openapi"))):
            is_swagger = isinstance(content, Mapping) and "swagger" in content
            raise ValueError(
                "it is Swagger 2.0. Convert it to OpenAPI 3" if is_swagger else "it is not OpenAPI 3.0 or 3.1"
            )
        # A copy in which every key is a string, also YAML's `200:`.
        self.root: JsonObject = json.loads(json.dumps(dict(content), default=str))
        if not isinstance(self.root.setdefault("paths", {}), dict):
            raise ValueError("its `paths` is not an object")

    def lookup(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise ValueError(f"it refers to {reference!r}, outside the document, which is not fetched")
        node: Any = self.root
        try:
            for step in unquote(reference).split("/")[1:]:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"it refers to {reference!r}, which the document does not have") from None
        return node

    def resolve(self, node: Any) -> JsonObject:
        """An object of the document, with any reference at its top followed."""
        for _ in range(_MAX_HOPS):
            if not isinstance(node, dict):
                raise ValueError(f"the document has {type(node).__name__} where an object belongs")
            if "$ref" not in node:
                return node
            target = self.lookup(node["$ref"])
            node = {**target, **{k: v for k, v in node.items() if k != "$ref"}} if isinstance(target, dict) else target
        raise ValueError("its references form a loop")

    def query_keys(self) -> Iterator[str]:
        """The names of the API keys that go in the query."""
        for scheme in ((self.root.get("components") or {}).get("securitySchemes") or {}).values():
            if isinstance(scheme, dict) and scheme.get("type") == "apiKey" and scheme.get("in") == "query":
                yield scheme.get("name", "")

    def server_url(self) -> str | None:
        for server in (self.root.get("servers") or ())[:1]:
            defaults = {name: str(item.get("default")) for name, item in (server.get("variables") or {}).items()}
            return re.sub(r"{([^{}]*)}", lambda found: defaults.get(found[1], found[0]), server.get("url", ""))  # noqa: B023
        return None
