"""A `PUT` that loses nothing: the stored object is read, and the given fields are laid over it."""

import asyncio
import hashlib
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

import anyio
from pydantic_core import from_json
from starlette.responses import Response

from .._call.call import Call
from .._protocol.codec import JsonObject, dump
from .._protocol.errors import Rejection, ToolError
from .._protocol.secrets import is_secret_name
from .._schema.arguments import InvalidArguments, dotted, listed
from .._schema.json_schema import REF, dereference
from .._schema.repair import Path, Shape
from .http import VARIABLE, Operation

_MAX_DEPTH = 4  # Below this, the published schema stays the body's own. Merging has no such limit.
_MASKED = re.compile(r"[*•]{3}")  # As in the ********** that a service gives in place of a password.
_MERGES = "Fields that you leave out keep their values. A list replaces the whole list, so send every item in full."
_REPLACES = "This replaces whole objects, so give every field."
_ABSENT: Any = object()
"""Not given, or not known."""
_UNSET: Any = object()
"""Known to be what the operation gives a field that is left out."""
_UNREAD = Shape([{"properties": {}}], {}, {})
_TURN_SECONDS = 30  # How long a worker that has died keeps the others waiting.

_turns: WeakValueDictionary[Any, asyncio.Lock] = WeakValueDictionary()


def same_address(first: str, second: str) -> bool:
    return VARIABLE.sub("{}", first) == VARIABLE.sub("{}", second)


def with_note(options: Mapping[str, Any], update: "Update | None") -> Mapping[str, Any]:
    """The tool's options, with a description that says what becomes of the fields that a call leaves out."""
    return options if update is None else {**options, "description": f"{options['description']}\n\n{update.note}"}


class Update:
    """The body of one `PUT`. `source` is the schema of the operation's arguments, and `read` that of what its `GET`
    returns: `{}` if that is not described, and None if there is no such `GET`.

    Without `resets_all`, an optional field that the `GET` lacks is not demanded, unless it has a default. Such a field
    is mostly an option of the request, such as a commit's author, and a model could only invent its value.
    """

    def __init__(
        self, operation: Operation, source: JsonObject, read: JsonObject | None, *, resets_all: bool = True
    ) -> None:
        self._operation, self._resets_all = operation, resets_all
        names = [name for name, item in operation.inputs.items() if item.place in ("field", "body")]
        self._whole = next((name for name in names if operation.inputs[name].place == "body"), None)
        self._fields = {name: operation.inputs[name].name for name in names if not operation.inputs[name].is_file}
        """For a body of fields: each argument's name in the body."""
        schemas = source["properties"]
        body = {"type": "object", "properties": {own: schemas.get(name, {}) for name, own in self._fields.items()}}
        body["required"] = [own for name, own in self._fields.items() if name in source.get("required", ())]
        body |= {"additionalProperties": {}} if operation.takes_any_field else {}
        self._written = Shape([body if self._whole is None else schemas.get(self._whole)], source.get("$defs", {}), {})
        self._is_list = "array" in self._written.types
        """A body of several objects. The `GET` at such a path is a search, so each must be given whole."""
        self._written = self._written.members if self._is_list else self._written
        self.can_read = read is not None and not self._is_list
        self._read = Shape([read], read.get("$defs", {}), {}) if read is not None and self.can_read else _UNREAD
        self.applies = bool(self._written.names) and (self.can_read or (resets_all and self._written.has_defaults))
        self.note = _MERGES if self.can_read else _REPLACES

    def published(self, schema: JsonObject, *, is_flat: bool = False) -> JsonObject:
        """The arguments' schema, in which only what cannot be read is required. `is_flat`: it is the body's own."""
        definitions = schema.get("$defs", {})

        def relax(node: Any, written: Shape, read: Shape, depth: int, names: Mapping[str, str] | None = None) -> Any:
            if not isinstance(node, dict) or depth > _MAX_DEPTH:
                return node
            if node.get("$ref", "").startswith(REF) and "properties" in (target := dereference(node, definitions)):
                node = target if depth < _MAX_DEPTH - 1 else node
            if "anyOf" in node:
                return {**node, "anyOf": [relax(each, written, read, depth) for each in node["anyOf"]]}
            if self._is_list and not depth and "items" in node:
                return {**node, "items": relax(node["items"], written, read, 1)}
            if "properties" not in node:
                return node
            names = {name: name for name in node["properties"]} if names is None else names
            properties, required = dict(node["properties"]), [n for n in node.get("required", ()) if n not in names]
            for name in (name for name in names if name in properties):
                found = _key_in(read.names, names[name], written)
                is_unread = read.closed and found is None  # Of a response that is not described, any field may come.
                each = relax(
                    properties[name],
                    written.child(names[name]),
                    _UNREAD if is_unread else read.child(found or ""),
                    depth + 1,
                )
                properties[name] = {k: v for k, v in each.items() if k != "default"} if isinstance(each, dict) else each
                required += [name] if is_unread and self._is_needed(names[name], written) else []
            rest = {keyword: value for keyword, value in node.items() if keyword != "required"}
            return {**rest, "properties": properties, **({"required": required} if required else {})}

        if self._whole is None or is_flat:
            names = {name: name for name in self._written.names} if is_flat else self._fields
            relaxed: JsonObject = relax(schema, self._written, self._read, 0, names)
            return relaxed
        body = relax(schema["properties"][self._whole], self._written, self._read, 0)
        return {**schema, "properties": {**schema["properties"], self._whole: body}}

    async def send(
        self,
        call: Call,
        arguments: JsonObject,
        read: Callable[[], Awaitable[Response | None]],
        write: Callable[[JsonObject, Mapping[str, str]], Awaitable[Response]],
    ) -> Response:
        """`read` gives the response of the `GET` at the same path, or None if this caller may not send it."""
        if not self.can_read:
            return await write(self._completed(arguments, None), {})
        address = [arguments.get(name) for name, item in self._operation.inputs.items() if item.place == "path"]
        async with _turn(call, f"{self._operation.path} {address}"):
            response = await read()
            if response is not None and response.status_code == 404:
                return await write(arguments, {})  # There is nothing to lose: this creates the object, or fails.
            etag = "" if response is None else response.headers.get("etag", "")
            headers = {"if-match": etag} if etag.startswith('"') else {}  # A weak ETag never matches.
            return await write(self._completed(arguments, response), headers)

    def _completed(self, arguments: JsonObject, response: Response | None) -> JsonObject:
        stored = _object_in(response)
        start: Path
        if self._whole is not None:
            given, rest, start = arguments.get(self._whole, {}), arguments, (self._whole,)
        else:
            inputs = self._operation.inputs
            given = {
                self._fields.get(n, n): value for n, value in arguments.items() if n in self._fields or n not in inputs
            }
            rest, start = {n: value for n, value in arguments.items() if n in inputs and n not in self._fields}, ()
        unread: list[Path] = []
        if self._is_list and isinstance(given, list):
            body: Any = [
                self._merged(each, _ABSENT, self._written, _UNREAD, (*start, at), unread)
                for at, each in enumerate(given)
            ]
        else:
            body = self._merged(given, _ABSENT if stored is None else stored, self._written, self._read, start, unread)
        if unread and stored is None and self.can_read:
            why = "this caller may not read it" if response is None else f"HTTP {response.status_code}"
            raise ToolError(
                f"Nothing was changed, because the current values could not be read ({why}), and this would reset "
                f"those that were left out: {listed(map(dotted, unread))}."
            )
        if unread:
            raise InvalidArguments(
                f"{dotted(path)}: missing. Its current value cannot be read, so give it" for path in unread
            )
        if self._whole is not None:
            return {**rest, self._whole: body}
        names = {own: name for name, own in self._fields.items()}
        return {
            **{names.get(own, own): value for own, value in body.items() if own in names or own not in rest},
            **rest,
        }

    def _merged(self, given: Any, stored: Any, written: Shape, read: Shape, path: Path, unread: list[Path]) -> Any:
        """What to send for one value. Fields that neither side supplies, and that would be reset, go to `unread`."""
        if given is not _ABSENT and not isinstance(given, dict):
            return given
        if given is _ABSENT and not isinstance(stored, dict):
            if isinstance(stored, list):
                return [
                    self._merged(_ABSENT, each, written.members, read.members, (*path, at), unread)
                    for at, each in enumerate(stored)
                ]
            if (
                isinstance(stored, str)
                and _MASKED.match(stored)
                and (not stored.strip("*•") or is_secret_name(str(path[-1])))
            ):
                unread.append(path)
            return stored
        if given is not _ABSENT and stored is not _ABSENT and not isinstance(stored, dict):
            return given  # Nothing was stored here.
        own, kept = _published(given, written), {} if stored is _ABSENT else stored
        shape = written.narrowed({**kept, **own})
        merged: JsonObject = {}
        for name in _names(shape, own, kept):
            inner, found = shape.child(name), _key_in(read.names, name, shape)
            key = _key_in(kept, name, shape)
            if name in own and own[name] is None and name not in shape.names and not inner.takes_null and inner.types:
                continue  # Null removes a key from a mapping that cannot hold it.
            there = read.child(found or "")
            value = _ABSENT if stored is _ABSENT else kept[key] if key is not None else _left_out(inner, there, found)
            if value is _ABSENT and name not in own:
                read_failed = stored is _ABSENT and (found is not None or not read.closed)
                unread += [(*path, name)] if read_failed or self._is_needed(name, shape) else []
            elif name in own or value is not _UNSET:
                below = None if value is _UNSET or (value is _ABSENT and name not in shape.names) else value
                merged[name] = self._merged(own.get(name, _ABSENT), below, inner, there, (*path, name), unread)
        return merged

    def _is_needed(self, name: str, written: Shape) -> bool:
        """Whether the model must give a field that the `GET` lacks."""
        return self._resets_all or name not in written.optional or "default" in written.child(name).keywords


@asynccontextmanager
async def _turn(call: Call, address: str) -> AsyncIterator[None]:
    """Models send several calls at once, and each would otherwise undo the one before it.

    A worker writes its claim, and goes on if it then reads no other. With no store, each orders its own calls.
    """
    bus, key = call.server.bus, f"update:{hashlib.sha256(dump([call.owner, address])).hexdigest()}"
    async with _turns.setdefault((asyncio.get_running_loop(), address), asyncio.Lock()):
        try:
            with suppress(Rejection):
                while True:
                    await bus.write(key, bus.worker, str(time.time() + _TURN_SECONDS), _TURN_SECONDS)
                    claims = await bus.read(key)
                    if all(worker == bus.worker or float(end) < time.time() for worker, end in claims.items()):
                        break
                    await bus.write(key, bus.worker, None, _TURN_SECONDS)
                    await asyncio.sleep(random.uniform(0.01, 0.1))
            yield
        finally:
            with anyio.CancelScope(shield=True), suppress(Rejection):
                await bus.write(key, bus.worker, None, _TURN_SECONDS)


def _object_in(response: Response | None) -> JsonObject | None:
    try:
        value = from_json(bytes(response.body)) if response is not None and response.status_code == 200 else None
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _published(given: Any, shape: Shape) -> JsonObject:
    """The given fields under their published names. Beside a stored value, another name for one would lose to it."""
    names = {alias: name for group in shape.synonyms for name in shape.names & {*group} for alias in group}
    return {} if given is _ABSENT else {names.get(key, key): value for key, value in given.items()}


def _names(shape: Shape, own: JsonObject, kept: JsonObject) -> Iterator[str]:
    """The keys to send: a model's fields, without what only responses have, or all of a mapping's."""
    declared = [
        name for name in sorted(shape.names) if shape.is_one_object or name in own or _key_in(kept, name, shape)
    ]
    used = {_key_in(kept, name, shape) for name in declared}
    yield from dict.fromkeys([*declared, *own, *(() if shape.closed else (key for key in kept if key not in used))])


def _left_out(written: Shape, read: Shape, declared: str | None) -> Any:
    """The value of a field that the response leaves out, as it does one that is null, unset or at its default."""
    if declared is None:
        return _ABSENT
    if (default := read.keywords.get("default")) is not None:
        return _ABSENT if read.takes_null else default
    return _UNSET if written.keywords.get("default") is None else None if read.takes_null else _ABSENT


def _key_in(keys: Collection[str], name: str, written: Shape) -> str | None:
    """The key for a field of `written`. A response can use one of its aliases, or `createdAt` for `created_at`."""
    if name in keys:
        return name
    if name not in written.names:  # The key of a mapping.
        return None
    aliases = next((group for group in written.synonyms if name in group), [name])
    folded = {each.replace("_", "").lower() for each in aliases}
    return next((key for key in keys if key.replace("_", "").lower() in folded and key not in written.names), None)
