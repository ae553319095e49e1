"""The four lists, and what any list needs: access, pages and cache hints."""

import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from pydantic_core import from_json

from ..._catalog.declaration import Declaration
from ..._catalog.handler import CatalogItem, Handler, Predicate
from ..._catalog.tool import Tool
from ..._protocol import shaping
from ..._protocol.codec import JsonObject, dump, from_token, to_token
from ..._protocol.content import ResourceLink, ResourcePage, compact
from ..._protocol.errors import INVALID_PARAMS, McpError
from ..._protocol.hosts import quirks_of
from ..._protocol.jsonrpc import Result, optional
from ..._schema.results import InvalidResult, unencodable
from ..._schema.shortening import shorten, with_constraints_in_words
from .. import access
from ..call import Call
from ..context import CallContext
from ..invoke import invoke

_PLACE = struct.Struct(">III")  # An offset, and fingerprints of the items on either side of it.


class _Keyed(Protocol):
    @property
    def key(self) -> str: ...


T = TypeVar("T")
K = TypeVar("K", bound=_Keyed)
D = TypeVar("D", bound=Declaration)


@dataclass(eq=False)
class _Listing:
    """Lets `access.visible` ask the predicates that decide only whether a declaration is listed."""

    predicates: Sequence[Predicate]
    item: CatalogItem


async def list_tools(call: Call) -> Result:
    return await tool_page(call, await access.declared(call, "tool"))


async def tool_page(call: Call, tools: Sequence[Tool]) -> Result:
    """One page of `tools`. It is kept, under all that it depends on, unless the application's code has a say in it."""
    shows_views, message = CallContext(call).shows_views, call.message
    caller = call.identity and call.identity.scopes, call.login and call.login.read_only
    key = tuple(tools), _cursor(call), message.version, quirks_of(message.client_info), shows_views, caller
    is_shared = not (call.server.listers or call.server.translate)
    if not is_shared or (members := call.endpoint.tool_pages.get(key)) is None:
        # A client without views would offer their tools to its model, so it is not told of them.
        for_models = [tool for tool in tools if tool.is_for_models]
        members = (await _page(call, b"tools", tools if shows_views else for_models, for_models != [*tools])).members
        if is_shared and not any(tool.predicates or tool.listing for tool in tools):
            call.endpoint.tool_pages.put(key, members)
    return Result(members)


async def list_prompts(call: Call) -> Result:
    return await _page(call, b"prompts", await access.declared(call, "prompt"))


async def list_templates(call: Call) -> Result:
    resources = await access.declared(call, "resource")
    return await _page(call, b"resourceTemplates", [item for item in resources if item.template.variables])


async def list_resources(call: Call) -> Result:
    handler = call.server.catalog.hooks.get("resource_list")
    if handler is None:
        resources = await access.declared(call, "resource")
        return await _page(call, b"resources", [item for item in resources if not item.template.variables])
    personal = call.plan(handler).graph.tree is not None or bool(call.server.interceptors)
    links, cursor = await own_list(call, handler, _own_page)
    links, is_guarded = await _readable(call, links)
    try:
        entries = [shaping.resource_entry(link, call.message.version) for link in links]
        result = Result.of(compact(resources=entries, nextCursor=next_cursor(call, cursor)))
    except ValueError as error:
        raise InvalidResult(unencodable(error)) from None
    result.members += hint(call, personal=personal or is_guarded)
    return result


async def _readable(call: Call, links: list[ResourceLink]) -> tuple[list[ResourceLink], bool]:
    """The links that `visible=` and scopes leave this caller, and whether another caller could get others."""
    named = [[resource for resource, _ in call.server.catalog.match(link.uri)] for link in links]
    resources = list(dict.fromkeys(resource for each in named for resource in each))
    personal = any(each.predicates or call.plan(each).graph.scopes for each in resources)
    visible = set(await access.visible(call, resources))
    allowed = {each for each in visible if call.server.settings.list_unauthorized or access.has_scopes(call, each)}
    # As in a read, the first match that the caller can see decides.
    links = [
        link
        for link, each in zip(links, named, strict=True)
        if not each or next(filter(visible.__contains__, each), None) in allowed
    ]
    return links, personal


async def own_list(call: Call, handler: Handler, encode: Callable[[Any], T]) -> T:
    """Call an application's own list handler, such as `@mcp.resource_list`."""
    call.target.arguments = compact(cursor=_cursor(call))
    access.require_scopes(call, handler)
    return await invoke(call, handler, call.target.arguments, encode)


def next_cursor(call: Call, cursor: str | None) -> str | None:
    """Check the cursor of an application's own page."""
    limit = call.limits.max_cursor_bytes
    if cursor is not None and (type(cursor) is not str or len(cursor.encode()) > limit):
        raise InvalidResult(f"next_cursor must be a string of at most {limit} bytes (Limits.max_cursor_bytes)")
    return cursor


def _own_page(page: Any) -> tuple[list[ResourceLink], str | None]:
    if isinstance(page, list | tuple):
        page = ResourcePage(page)
    links = list(page.resources) if isinstance(page, ResourcePage) else None
    if links is None or not all(isinstance(link, ResourceLink) for link in links):
        raise InvalidResult("a resource list must be a ResourcePage or a list of ResourceLink")
    return links, page.next_cursor


def _cursor(call: Call) -> str | None:
    cursor: str | None = optional(call.message.params, "cursor", str)
    limit = call.limits.max_cursor_bytes
    if cursor is not None and len(cursor.encode()) > limit:
        raise McpError(INVALID_PARAMS, f"The cursor is longer than {limit} bytes (Limits.max_cursor_bytes).")
    return cursor


def _fingerprint(item: _Keyed) -> int:
    return zlib.crc32(item.key.encode())


def _cursor_at(offset: int, field: bytes, items: Sequence[_Keyed]) -> str:
    return to_token(_PLACE.pack(offset, _fingerprint(items[offset - 1]), _fingerprint(items[offset])) + field)


def _offset(cursor: str | None, field: bytes, items: Sequence[_Keyed]) -> int:
    """The offset of a cursor. A cursor names the items beside it, so a change between two pages skips nothing."""
    if not cursor:
        return 0
    try:
        data = from_token(cursor)
    except ValueError:
        data = b""
    if data[_PLACE.size :] != field:
        raise McpError(INVALID_PARAMS, "The cursor is not valid for this list. Start again without one.")
    place: tuple[int, int, int] = _PLACE.unpack_from(data)
    offset, before, after = place
    marks = [_fingerprint(item) for item in items]
    if marks[offset - 1 : offset + 1] == [before, after]:
        return offset
    # A replaced item moves to the end, so the earlier of the two is the one that stayed.
    found = [marks.index(mark) + step for mark, step in ((before, 1), (after, 0)) if mark in marks]
    if not found:
        raise McpError(INVALID_PARAMS, "The list has changed since that cursor. Start again without one.")
    return min(found)


def cut(call: Call, name: bytes, items: Sequence[K]) -> tuple[Sequence[K], bytes]:
    """The page that the request asks for, and the JSON member with the next cursor."""
    start = _offset(_cursor(call), name, items)
    end = start + call.limits.page_size
    return items[start:end], b',"nextCursor":' + dump(_cursor_at(end, name, items)) if end < len(items) else b""


async def shown(call: Call, declarations: Sequence[D]) -> tuple[list[D], bool]:
    """What a list shows this caller, and whether another caller could see a different list."""
    context = call.endpoint.graph_context
    items = [item for item in declarations if item.listed and call.message.version in item.versions]
    personal = bool(call.server.listers) or any(item.predicates or item.listing for item in items)
    if call.identity is not None and not call.server.settings.list_unauthorized:
        needs, granted = [item.plan(context).graph.scopes for item in items], call.identity.scopes
        if any(needs):
            personal = True
            items = [item for item, scopes in zip(items, needs, strict=True) if scopes.issubset(granted)]
    if call.login is not None:
        personal = True
        items = [item for item in items if not (call.login.read_only and isinstance(item, Tool) and not item.read_only)]
    if personal:
        items = await access.visible(call, items)
        listings: dict[Any, D] = {_Listing(item.listing, item.item): item for item in items if item.listing}
        passed = {listings[listing] for listing in await access.visible(call, list(listings))}
        items = [item for item in items if not item.listing or item in passed]
    return items, personal


async def _page(call: Call, field: bytes, declarations: Sequence[Declaration], varies: bool = False) -> Result:
    items, personal = await shown(call, declarations)
    page, tail = cut(call, field, items)
    entries, reusable = await entries_of(call, page)
    if field == b"tools" and quirks_of(call.message.client_info).drops_constraints:
        entries, varies = list(map(with_constraints_in_words, entries)), True
    joined = b",".join(entries)
    if len(joined) > call.limits.max_list_bytes and field == b"tools":
        joined = b",".join(shorten(entries, call.limits.max_list_bytes))
    return Result(b'"%b":[%b]%b%b' % (field, joined, tail, hint(call, personal=personal or varies, reusable=reusable)))


async def entries_of(call: Call, items: Sequence[Declaration]) -> tuple[list[bytes], bool]:
    """The list entries in the caller's language, and whether the lookup worked."""
    entries = [item.entry(call.plan(item), call.message.version) for item in items]
    translated = await translate(call, [entry for entry, item in zip(entries, items, strict=True) if item.translatable])
    return [translated.get(entry, entry) for entry in entries] if translated else entries, translated is not None


def hint(call: Call, *, personal: bool, reusable: bool = True) -> bytes:
    cache = call.server.settings.cache
    public = cache.public and not personal and call.server.translate is None
    return shaping.cache_hint(call.message.version, cache.ttl if reusable else 0, public)


async def translate(call: Call, documents: Sequence[bytes]) -> Mapping[bytes, bytes] | None:
    """The translation of each document that has one. None if the lookup failed and the source text is to be sent."""
    return {} if call.server.translate is None else await call.server.translate(call, documents)


async def translate_fields(call: Call, fields: JsonObject) -> tuple[JsonObject, bool]:
    """One object in the caller's language, and whether the lookup worked."""
    if call.server.translate is None:
        return fields, True
    translated = await translate(call, [source := dump(fields)])
    return from_json(translated[source]) if translated else fields, translated is not None
