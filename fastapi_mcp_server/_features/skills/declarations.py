"""A skill as two resources: its SKILL.md, and a template for its other files."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from fastapi import Depends, Request

from ..._call import access
from ..._call.call import SCOPE_KEY
from ..._catalog.handler import CatalogItem, FunctionRunner, Predicate, prefix_errors
from ..._catalog.options import checked, layered
from ..._catalog.resources import Resource
from ..._log import logger
from ..._protocol.codec import dump
from ..._protocol.content import EmbeddedResource
from ..._protocol.errors import ResourceNotFound
from ..._settings import Cache
from ..localization.translations import best_match, requested_languages
from . import SkillOptions
from .snapshot import MAIN, Snapshot, find

_PREFIX = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9._-]*/)*")


class DirEntry(NamedTuple):
    key: str
    entry: bytes


@dataclass(eq=False)
class _InnerSkillAccess:
    """An inner skill's predicates and dependencies, in the shape that `access.visible` checks."""

    predicates: Sequence[Predicate]
    item: CatalogItem


class _SkillResource(Resource):
    remover = "remove_skill"
    translatable = False  # Hosts compare the name and description with the front matter.

    @cached_property
    def item(self) -> CatalogItem:
        return CatalogItem(kind="skill", name=self.name, tags=frozenset(self.tags))


class Skill(_SkillResource):
    def __init__(self, snapshot: Snapshot, options: Mapping[str, Any], shared: Mapping[str, Any]) -> None:
        for option in options.keys() - SkillOptions.__optional_keys__:
            raise TypeError(f"A skill has no option {option!r}. It has {sorted(SkillOptions.__optional_keys__)}.")
        own, name = dict(options), snapshot.frontmatter["name"]
        listed, prefix = own.pop("listed", True), f"{own.pop('prefix', '')}/".lstrip("/").replace("//", "/")
        if not _PREFIX.fullmatch(prefix):
            raise ValueError(f"Skill {name!r}: the prefix {prefix!r} can hold only A-Z, a-z, 0-9, '.', '_' and '-'.")
        if not (isinstance(listed, bool) or callable(listed)):
            raise TypeError(f"Skill {name!r}: listed= takes True, False or a predicate.")
        self.snapshot = snapshot
        self.gates: Mapping[str, _InnerSkillAccess] = {}
        self._passes_gates = Predicate(FunctionRunner(self._may_have_inner_skills))
        self.root = f"skill://{prefix}{name}"
        with prefix_errors(f"Skill {name!r}"):
            own = {
                **layered({key: shared[key] for key in shared.keys() & self.allowed}, checked(own, self.allowed)),
                "name": name,
            }
        if own.get("dependencies") and isinstance(own.get("cache"), Cache):
            own["cache"] = replace(own["cache"], public=False)

        async def skill_file(skill_path: str) -> EmbeddedResource:
            if (file := snapshot.files.get(skill_path)) is None:
                raise ResourceNotFound
            return EmbeddedResource(self.uri_of(skill_path), file.content, mime_type=file.mime_type)

        async def skill() -> EmbeddedResource:
            return await skill_file(MAIN)

        described = {"description": snapshot.frontmatter["description"], "size": snapshot.files[MAIN].size}
        super().__init__(
            FunctionRunner(skill),
            **own,
            **described,
            uri=self.uri_of(MAIN),
            mime_type="text/markdown",
            listed=bool(listed),
        )
        self.other_files = _SkillResource(
            FunctionRunner(skill_file), **own, uri=f"{self.root}/{{+skill_path}}", listed=False
        )
        self.validate()
        self.other_files.validate()
        # A list entry reveals as much as `skills/get`, so listing runs the same dependencies.
        self.listing = [
            *([Predicate.of(listed)] if callable(listed) else []),
            *([Predicate(FunctionRunner(_always), self.dependencies)] if self.dependencies else []),
        ]
        files = [{"uri": self.uri_of(path), "digest": f.digest, "size": f.size} for path, f in snapshot.files.items()]
        self.manifest = dump({"uri": self.uri, "frontmatter": snapshot.frontmatter, "resources": files})

    def uri_of(self, path: str) -> str:
        return self.root + "/" + quote(path, safe="/:@!$&'()*+,;=")

    def children(self, folder: str) -> list[DirEntry]:
        children = []
        for path in sorted({*self.snapshot.files, *self.snapshot.folders} - {""}):
            parent, _, name = path.rpartition("/")
            if parent == folder:
                file = self.snapshot.files.get(path)
                kind = {"mimeType": file.mime_type, "size": file.size} if file else {"mimeType": "inode/directory"}
                described = {"name": self.name, "description": self.description} if path == MAIN else {}
                children.append(DirEntry(path, dump({"uri": self.uri_of(path), "name": name, **described, **kind})))
        return children

    def check_nested(self, inner: "Skill") -> None:
        """Raise if the two skills would serve different bytes at one URI."""
        folder = inner.root.removeprefix(f"{self.root}/")
        if folder != inner.root and self.snapshot.below(folder) != inner.snapshot.files:
            raise ValueError(
                f"{inner.root} lies inside the skill {self.root}, which has other files there. "
                f"Put it in a folder named {inner.name!r} there, or give it another prefix=."
            )

    def holds(self, inner: "Skill") -> bool:
        """Whether a subfolder has the inner skill's files, at whichever URI the inner skill is served."""
        return inner.snapshot.files in self.snapshot.nested

    def guard_like(self, inner: "Skill") -> None:
        """Require access to the inner skill too, because this skill's manifest must list the inner one's files."""
        extra = [dependency for dependency in inner.dependencies if dependency not in self.dependencies]
        predicates = [*inner.predicates, *([Predicate(FunctionRunner(_always), extra)] if extra else [])]
        self.gates = {**self.gates, inner.uri: _InnerSkillAccess(predicates, inner.item)}
        if predicates and self._passes_gates not in self.predicates:
            for part in (self, self.other_files):
                part.predicates.append(self._passes_gates)

    async def _may_have_inner_skills(self, request: Request) -> bool:
        gates: list[Any] = list(self.gates.values())
        return len(await access.visible(request.scope[SCOPE_KEY], gates)) == len(gates)


def declare_folder(top: Path, declare: Callable[[Path], Skill]) -> list[Skill]:
    """The usable skills below `top`. The others are logged, or raised if no skill is usable."""
    errors: list[object] = []
    skills: dict[Path, Skill] = {}
    for path in find(top, errors.append):
        outer = {parent: skills[parent] for parent in path.parents if parent in skills}
        try:
            skill = declare(path)
            if any(other.uri == skill.uri for other in skills.values()):
                raise ValueError(f"Another skill in {top} is already served as {skill.uri}. Give one another name.")
            for other in skills.values():
                other.check_nested(skill)
                skill.check_nested(other)
            skills[path] = skill
        except (ValueError, OSError) as error:
            errors.append(error if str(top / path) in str(error) else f"{top / path}: {error}")
            # An outer skill serves the inner one's files, which `visible=` might have hidden.
            for parent in [parent for parent, other in outer.items() if other.predicates]:
                errors.append(f"{top / parent} has visible= and contains the unusable skill {top / path}.")
                del skills[parent]
    if not skills:
        raise ValueError("\n".join(map(str, errors)) or f"There is no {MAIN} anywhere in {top}.")
    for problem in errors:
        logger.warning("Left out of the skills: %s", problem)
    return list(skills.values())


async def _always() -> bool:
    return True


async def _callers_languages(request: Request) -> list[str]:
    locale = request.scope[SCOPE_KEY].locale
    return [locale] if locale else requested_languages(request)


def picked(language: str, languages: Sequence[str], select: Callable[..., Any] | None) -> Predicate:
    """Whether to list this language's variant. `select` is a dependency, so it runs once for all variants."""

    async def is_picked(wanted: Any = Depends(select or _callers_languages)) -> bool:
        preferences = [wanted] if isinstance(wanted, str) else wanted or ()
        return language == (best_match(preferences, languages) or languages[0])

    return Predicate(FunctionRunner(is_picked))
