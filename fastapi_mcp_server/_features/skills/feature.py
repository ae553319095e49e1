"""Skills on a router: adding them, and the three methods. Their files are read as ordinary resources."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, product
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..._call import access
from ..._call.call import Call
from ..._call.invoke import invoke
from ..._call.methods import lists
from ..._call.runtime import Method
from ..._call.server import Feature, Server
from ..._catalog.uri_template import MAX_URI_LENGTH
from ..._protocol.codec import JsonObject, dump
from ..._protocol.errors import INVALID_PARAMS, McpError
from ..._protocol.jsonrpc import Result, required
from ..._protocol.shaping import cache_hint
from ..._schema.results import InvalidResult
from . import SkillPage, Source
from .declarations import Skill, declare_folder, picked
from .snapshot import MAIN, take


class Skills(Feature):
    identifier = "io.modelcontextprotocol/skills"

    def __init__(self, server: Server) -> None:
        self._server = server
        self._skills: dict[str, Skill] = {}

    def methods(self) -> Mapping[str, Method]:
        return {
            "skills/list": Method(self._list),
            "skills/get": Method(self._get),
            "resources/directory/read": Method(self._read_directory),
        }

    def capabilities(self) -> JsonObject:
        return {"resources": {}, "extensions": {self.identifier: {"directoryRead": True}}}

    def add(self, source: Source, options: Mapping[str, Any]) -> str:
        return self._offer([self._declare(source, options)])[0]

    def add_folder(self, folder: str | os.PathLike[str], options: Mapping[str, Any]) -> list[str]:
        top = Path(folder)
        return self._offer(declare_folder(top, lambda path: self._declare(top / path, options, *path.parent.parts)))

    def add_variants(
        self, variants: Mapping[str, Source], select: Callable[..., Any] | None, options: Mapping[str, Any]
    ) -> list[str]:
        if not isinstance(variants, Mapping) or not variants:
            raise TypeError('Variants map languages to skills: {"en": "skills/en/refunds", "de": "skills/de/refunds"}.')
        if not (select is None or callable(select)):
            raise TypeError("select= takes a dependency that returns the language to show.")
        skills = [self._declare(source, options, language) for language, source in variants.items()]
        for language, skill in zip(variants, skills, strict=True):
            skill.listing = [picked(language, list(variants), select), *skill.listing]
        return self._offer(skills)

    def remove(self, uri: str) -> None:
        if (skill := self._skills.pop(uri, None)) is None:
            raise KeyError(f"There is no skill {uri!r} to remove. Pass the URI of its {MAIN}.")
        for part in (skill, skill.other_files):
            self._server.catalog.remove("resource", part.key)

    def _declare(self, source: Source, options: Mapping[str, Any], *segments: str) -> Skill:
        prefix = "/".join([options.get("prefix", ""), *segments])
        return Skill(take(source), {**options, "prefix": prefix}, self._server.catalog.shared)

    def _offer(self, skills: Sequence[Skill]) -> list[str]:
        """All of them, or none."""
        catalog = self._server.catalog
        with ExitStack() as undo:
            # Guards come first, so that an outer skill is never served without them.
            earlier = list(self._skills.values())
            for outer, inner in chain(product(skills, [*earlier, *skills]), product(earlier, skills)):
                if outer.holds(inner):
                    undo.callback(setattr, outer, "gates", outer.gates)
                    outer.guard_like(inner)
            for skill in skills:
                if skill.uri in self._skills:
                    raise ValueError(f"The skill {skill.uri} is added twice. Give one another name or prefix=.")
                for other in list(self._skills.values()):
                    other.check_nested(skill)
                    skill.check_nested(other)
                for part in (skill.other_files, skill):
                    catalog.insert(part)
                    undo.callback(catalog.remove, "resource", part.key)
                self._skills[skill.uri] = skill
                undo.callback(self._skills.pop, skill.uri)
            self._server.use(self)
            undo.pop_all()
        return [skill.uri for skill in skills]

    async def _list(self, call: Call) -> Result:
        if handler := call.server.catalog.hooks.get("skill_list"):
            chosen, cursor = await lists.own_list(call, handler, lambda page: self._own_page(call, page))
            skills, _ = await lists.shown(call, chosen)
            members = b'"skills":[%b]' % b",".join(skill.manifest for skill in skills)
            members += b"" if cursor is None else b',"nextCursor":' + dump(cursor)
            return Result(members + lists.hint(call, personal=True))
        skills, personal = await lists.shown(call, list(self._skills.values()))
        page, tail = lists.cut(call, b"skills", skills)
        members = b'"skills":[%b]%b' % (b",".join(skill.manifest for skill in page), tail)
        return Result(members + lists.hint(call, personal=personal))

    def _own_page(self, call: Call, page: Any) -> tuple[list[Skill], str | None]:
        page = SkillPage(page) if isinstance(page, list | tuple) else page
        if not isinstance(page, SkillPage) or isinstance(page.skills, str):
            raise InvalidResult("a skill list must be a SkillPage or a list of URIs")
        skills = [self._skills.get(uri) for uri in dict.fromkeys(page.skills)]
        if None in skills:
            raise InvalidResult("a skill list can hold only URIs that add_skill has returned")
        return list(filter(None, skills)), lists.next_cursor(call, page.next_cursor)

    async def _get(self, call: Call) -> Result:
        uri = required(call.message.params, "uri", str)
        skill = self._skills.get(uri)
        if skill is None or not await access.exists(call, skill):
            raise McpError(INVALID_PARAMS, "Skill not found.", {"uri": uri})
        return await _guarded(call, skill, uri, lambda: b'"skill":' + skill.manifest)

    async def _read_directory(self, call: Call) -> Result:
        uri = required(call.message.params, "uri", str)
        missing = McpError(INVALID_PARAMS, "Directory not found.", {"uri": uri})
        if len(uri) > MAX_URI_LENGTH or uri.endswith("/"):
            raise missing
        enclosing = [skill for skill in list(self._skills.values()) if f"{uri}/".startswith(f"{skill.root}/")]
        # The innermost skill decides, as it does for a file.
        if not (skills := await access.visible(call, sorted(enclosing, key=lambda skill: -len(skill.root)))):
            raise missing
        skill = skills[0]

        def members() -> bytes:
            if (folder := unquote(uri[len(skill.root) + 1 :])) not in skill.snapshot.folders:
                raise missing
            page, tail = lists.cut(call, b"directory", skill.children(folder))
            return b'"resources":[%b]%b' % (b",".join(child.entry for child in page), tail)

        return await _guarded(call, skill, uri, members)


async def _guarded(call: Call, skill: Skill, uri: str, members: Callable[[], bytes]) -> Result:
    """Answer only after the scopes and dependencies that guard the skill's files have passed."""
    call.target.name, call.target.declaration = uri, skill
    access.require_scopes(call, skill)
    hint = cache_hint(call.message.version, skill.cache.ttl, skill.cache.public and not skill.predicates)
    return await invoke(call, skill, {}, lambda _: Result(members() + hint))
