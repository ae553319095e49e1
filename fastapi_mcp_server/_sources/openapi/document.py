"""Reading an OpenAPI document, and following its references."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote, unquote, urlsplit

import yaml

from ..._protocol.codec import JsonObject
from ..._schema.unions import nested_objects

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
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


def _float(loader: Any, node: yaml.ScalarNode) -> float | str:
    """A number would lose the zero of the version 1.10. Where a schema wants a number, text is read as one."""
    return node.value if re.fullmatch(r"\d+\.\d+0", node.value) else float(node.value)


def _mapping(loader: Any, node: yaml.MappingNode) -> Any:
    inner = [(key.value, value.value) for key, value in node.value if (key.id, value.id) == ("scalar", "mapping")]
    _unique([(key, {each.value: None for each, _ in pairs}) for key, pairs in inner])
    return loader.construct_yaml_map(node)


def _unique(pairs: list[tuple[str, Any]]) -> JsonObject:
    """Parsers keep the last of two equal keys, which would drop operations unseen."""
    if len(found := dict(pairs)) < len(pairs):
        for key, count in Counter(key for key, value in pairs if isinstance(value, dict)).items():
            if count > 1 and (key.startswith("/") or (key in METHODS and "responses" in found[key])):
                raise _Repeated(f"it has {key!r} twice. Join the two")
    return found


class _Repeated(ValueError):
    pass


_Loader.add_constructor("tag:yaml.org,2002:float", _float)
_Loader.add_constructor("tag:yaml.org,2002:map", _mapping)


def parse(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_unique)
    except _Repeated:
        raise
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError as error:
        if data.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            raise ValueError(f"it is not valid JSON: {error}") from None
    try:
        _check_size(data)
        return as_json(yaml.load(data, _Loader))
    except yaml.YAMLError as error:
        raise ValueError(f"it is neither JSON nor valid YAML: {' '.join(str(error).split())}") from None


def as_json(content: Any) -> Any:
    """A copy in which every key is a string, also YAML's `200:`."""
    return json.loads(json.dumps(content, default=str))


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


def is_true(value: Any) -> bool:
    """Authors also write `"true"`, and YAML 1.1's `yes`."""
    return value is True or (isinstance(value, str) and value.lower() in ("true", "yes"))


class Document:
    """With `file`, references can lead to other files in its folder. Each is read when it is first needed."""

    def __init__(self, content: Any, file: Path | None = None) -> None:
        version = str(content.get("openapi", content.get("swagger"))) if isinstance(content, dict) else ""
        if not (known := re.match(r"(2|3)(?:\.([012]))?(?:$|\.)", version)):
            raise ValueError("it is not Swagger 2.0, or OpenAPI 3.0, 3.1 or 3.2")
        self.version = int(known[1]), int(known[2] or 0)
        self.root: JsonObject = content
        self._folder = file and file.parent.resolve()
        self._files: dict[str, Any] = {"": content, file.name if file else "": content}
        self._bytes = 0
        self._targets: dict[str, Any] = {}
        content["paths"] = self.resolve(paths) if isinstance(paths := content.get("paths", {}), dict) else None
        if content["paths"] is None:
            raise ValueError("its `paths` is not an object")

    def lookup(self, reference: str) -> Any:
        if reference not in self._targets:
            name, _, pointer = reference.partition("#")
            node: Any = self._file(name) if name else self.root
            try:
                if pointer and not pointer.startswith("/"):
                    node = next(each for each in nested_objects(node) if each.get("$anchor") == pointer)
                for step in unquote(pointer).split("/")[1:]:
                    node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
            except (LookupError, TypeError, ValueError, StopIteration):
                raise ValueError(f"it refers to {reference!r}, which the document does not have") from None
            self._targets[reference] = node
        return self._targets[reference]

    def _file(self, written: str) -> Any:
        if self._folder is None or any(urlsplit(written)[:2]):
            raise ValueError(f"it refers to {written!r}, outside the document, which is not fetched")
        if (name := posixpath.normpath(unquote(written))) not in self._files:
            if not (path := (self._folder / name).resolve()).is_relative_to(self._folder):
                raise ValueError(f"it refers to {written!r}, outside the document's folder, which is not read")
            if not path.is_file():
                raise ValueError(f"it refers to the file {name!r}, which does not exist")
            if (total := self._bytes + path.stat().st_size) > MAX_DOCUMENT_BYTES:
                raise ValueError(f"the document's files are larger than {MAX_DOCUMENT_BYTES >> 20} MiB together")
            try:
                self._files[name], self._bytes = parse(path.read_bytes()), total
            except (OSError, ValueError) as error:
                raise ValueError(f"it refers to the file {name!r}, but {error}") from None
            _rebase(self._files[name], quote(name))
        return self._files[name]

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

    def text(self, node: Any) -> str | None:
        """A summary or a description, which some documents keep in another file."""
        if isinstance(node, dict) and isinstance(node.get("$ref"), str):
            with suppress(ValueError):
                node = self.lookup(node["$ref"])
        return node.strip() or None if isinstance(node, str) else None

    def components(self, kind: str) -> JsonObject:
        """The named `schemas` or `securitySchemes`."""
        if self.version < (3, 0):
            return self.resolve(self.root.get("definitions" if kind == "schemas" else "securityDefinitions") or {})
        return self.resolve(self.resolve(self.root.get("components") or {}).get(kind) or {})

    def security_schemes(self) -> Iterator[JsonObject]:
        return (self.resolve(each) for each in self.components("securitySchemes").values() if isinstance(each, dict))

    def key_names(self, place: str) -> set[str]:
        """The names of the API keys that go in the query, a header or a cookie."""
        keys = (each for each in self.security_schemes() if str(each.get("type")).lower() == "apikey")
        return {str(each.get("name")) for each in keys if str(each.get("in")).lower() == place}

    def server_urls(self, holder: JsonObject) -> list[str]:
        """The servers that the root, a path or an operation names, with their variables' defaults."""
        if self.version < (3, 0) and holder is self.root:
            schemes, host = holder.get("schemes") or ["https"], holder.get("host")
            origin = f"{'https' if 'https' in schemes else schemes[0]}://{host}" if host else ""
            return [url] if (url := origin + holder.get("basePath", "")) else []
        urls = []
        for server in holder.get("servers") or ():
            urls.append(str(server.get("url", "")))
            for name, variable in (server.get("variables") or {}).items():
                urls[-1] = urls[-1].replace(f"{{{name}}}", str(variable.get("default")))
        return urls


def is_schema_name(reference: str) -> bool:
    """A discriminator's mapping holds references, or names of schemas."""
    return not re.search(r"[#/]|\.(json|ya?ml)$", reference)


def _rebase(content: Any, file: str) -> None:
    """Make the references in a file relative to the document's folder."""

    def moved(reference: str) -> str:
        name, sign, pointer = reference.partition("#")
        if any(urlsplit(name)[:2]):
            return reference
        return f"{posixpath.join(posixpath.dirname(file), name) if name else file}{sign}{pointer}"

    for node in nested_objects(content):
        if isinstance(node.get("$ref"), str):
            node["$ref"] = moved(node["$ref"])
        if "propertyName" in node and isinstance(mapping := node.get("mapping"), dict):
            mapping.update({tag: moved(to) for tag, to in mapping.items() if not is_schema_name(str(to))})
