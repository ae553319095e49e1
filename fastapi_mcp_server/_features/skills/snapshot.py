"""A skill's files, read once. Requests never touch the disk, so what is served is what was hashed."""

import hashlib
import mimetypes
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from ..._protocol.codec import JsonObject
from . import Source
from .frontmatter import read_frontmatter

MAIN = "SKILL.md"
_MAX_FILES = 512  # The specification's limits on files and bytes. Hosts may refuse a larger skill.
_MAX_BYTES = 16 * 1024 * 1024
_MAX_FOLDERS = 4096
_UNSERVABLE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]|^[A-Za-z]:")
_TYPES = {".md": "text/markdown", ".yaml": "application/yaml", ".yml": "application/yaml"}


@dataclass(frozen=True)
class File:
    content: str | bytes
    size: int
    digest: str
    mime_type: str


@dataclass(frozen=True)
class Snapshot:
    frontmatter: JsonObject
    files: Mapping[str, File]
    folders: frozenset[str]
    """Relative paths, like the keys of `files`. The skill's own folder is ""."""

    def below(self, folder: str) -> dict[str, File]:
        start = f"{folder}/"
        return {path.removeprefix(start): file for path, file in self.files.items() if path.startswith(start)}

    @cached_property
    def nested(self) -> list[dict[str, File]]:
        """The files of each subfolder that is a skill itself."""
        return [self.below(folder) for folder in self.folders if f"{folder}/{MAIN}" in self.files]


def take(source: Source) -> Snapshot:
    if isinstance(source, Mapping):
        return _snapshot(source.items(), "The skill in memory", MAIN)
    folder = Path(source)
    folder = folder.parent if folder.name == MAIN else folder
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. A skill is a folder with a {MAIN} in it.")
    return _snapshot(
        ((name, _read(path)) for name, path in _walk(folder, folder.resolve(), _raise)), folder, folder / MAIN
    )


def find(folder: Path, on_error: Callable[[ValueError], None]) -> list[Path]:
    """The skills in a folder, at any depth, as relative paths. `on_error` gets each link that cannot be followed."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder.")
    names = [PurePosixPath(name) for name, _ in _walk(folder, folder.resolve(), on_error)]
    # A misspelled `skill.md` is found too, so that it is reported.
    found = {name.parent for name in names if name.name == MAIN}
    found |= {name.parent for name in names if name.name.lower() == "skill.md" and found.isdisjoint(name.parents)}
    return [Path(name) for name in sorted(found)]


def _raise(error: ValueError) -> None:
    raise error


def _walk(
    folder: Path, top: Path, on_error: Callable[[ValueError], None], above: tuple[Path, ...] = (), prefix: str = ""
) -> Iterator[tuple[str, Path]]:
    """The relative name and the real path of each file and folder."""
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(top):
            on_error(ValueError(f"{path} is a link that leads out of {top}. Put a copy in its place."))
        elif real in above or not (real.is_dir() or real.is_file()):
            on_error(ValueError(f"{path} is a broken or circular link, or a special file. Remove it."))
        else:
            yield prefix + path.name, real
            if real.is_dir():
                yield from _walk(path, top, on_error, above, f"{prefix}{path.name}/")


def _read(path: Path) -> bytes | None:
    if path.is_dir():
        return None
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, _MAX_BYTES) + 1)


def _snapshot(entries: Iterable[tuple[str, str | bytes | None]], skill: object, main: object) -> Snapshot:
    """An entry without content is a folder."""
    contents: dict[str, bytes] = {}
    folders, size = {""}, 0
    for name, content in entries:
        if not isinstance(name, str) or not isinstance(content, str | bytes | None):
            raise TypeError(f"{skill} must map paths to str or bytes, which {name!r} does not.")
        steps = name.split("/")
        if _UNSERVABLE.search(name) or not {"", ".", ".."}.isdisjoint(steps):
            raise ValueError(f"{skill}: {name!r} must be a plain relative path, such as 'examples/a.md'.")
        folders.update("/".join(steps[:end]) for end in range(len(steps) + (content is None)))
        if content is not None:
            contents[name] = content.encode() if isinstance(content, str) else content
            size += len(contents[name])
        if len(contents) > _MAX_FILES or size > _MAX_BYTES or len(folders) > _MAX_FOLDERS:
            raise ValueError(
                f"{skill} is too large. A skill can have {_MAX_FILES} files, {_MAX_BYTES} bytes "
                f"and {_MAX_FOLDERS} folders."
            )
    for name in folders.intersection(contents):
        raise ValueError(f"{skill}: {name!r} is both a file and a folder.")
    if MAIN not in contents:
        raise ValueError(f"{skill} has no {MAIN}, spelled exactly so.")
    files = {name: _file(name, contents[name]) for name in sorted(contents, key=lambda name: (name != MAIN, name))}
    return Snapshot(read_frontmatter(contents[MAIN], str(main)), files, frozenset(folders))


@cache
def _known_types() -> Mapping[str, str]:
    """Python's built-in media types. The machine's table is not used, since it can differ between workers."""
    return {**mimetypes.MimeTypes().types_map[True], **_TYPES}


def _file(name: str, data: bytes) -> File:
    try:
        content: str | bytes = data if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        content = data
    unknown = "text/plain" if isinstance(content, str) else "application/octet-stream"
    mime_type = _known_types().get(PurePosixPath(name).suffix.lower(), unknown)
    return File(content, len(data), f"sha256:{hashlib.sha256(data).hexdigest()}", mime_type)
