"""Language tags, and where translations come from."""

import gettext
import os
import re
import struct
from collections.abc import Awaitable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from starlette.requests import Request

from .po import read_po

_MAX_HEADER = 1024  # Browsers send a few dozen characters.
_RANGE = re.compile(r"\s*([A-Za-z]{1,8}(?:[-_][A-Za-z0-9]{1,8})*)\s*(?:;\s*[qQ]\s*=\s*([01](?:\.[0-9]*)?)\s*)?")


def requested_languages(request: Request) -> list[str]:
    return accepted_languages(",".join(request.headers.getlist("accept-language")))


def accepted_languages(header: str) -> list[str]:
    """What `Accept-Language` asks for, best first. A malformed or refused (`q=0`) entry is left out."""
    matches = filter(None, map(_RANGE.fullmatch, header[:_MAX_HEADER].split(",")))
    weighted = [(match[1], float(match[2] or 1)) for match in matches]
    return [tag for tag, weight in sorted(weighted, key=lambda pair: -pair[1]) if weight]


def _fold(tag: str) -> str:
    return tag.lower().replace("_", "-")


def _fallback_tags(tag: str) -> Iterator[str]:
    """A tag and its more general forms: `zh-hant-tw`, `zh-hant`, `zh`."""
    tag = _fold(tag)
    while tag:
        yield tag
        tag = tag.rpartition("-")[0]


def best_match(wanted: Iterable[str], offered: Collection[str]) -> str | None:
    """The first requested language that is offered: exactly, as a more general tag, or for another region."""
    known = {_fold(tag): tag for tag in offered}
    for wanted_tag in wanted:
        for general in _fallback_tags(wanted_tag):
            if general in known:
                return known[general]
        for general in _fallback_tags(wanted_tag):
            for tag in known:
                if tag.startswith(f"{general}-"):
                    return known[tag]
    return None


@runtime_checkable
class Translations(Protocol):
    """A source of translations. If it also has a plain `reload()`, `McpRouter.reload_translations` calls that."""

    @property
    def locales(self) -> Collection[str]:
        """The language tags that it has, such as `"de"`. Read in every request, so it must not block."""

    def translate(self, locale: str, texts: Sequence[str], /) -> Mapping[str, str] | Awaitable[Mapping[str, str]]:
        """The translation of each text that has one. It can be `def` or `async def`."""


class _Uncompiled(gettext.NullTranslations):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._messages = read_po(path)

    def gettext(self, message: str) -> str:
        return self._messages.get(message) or super().gettext(message)


class GettextCatalogs:
    """The catalogs at `<folder>/<locale>/LC_MESSAGES/<domain>.mo`, or `.po` where there is no `.mo`.

    ```python
    McpRouter(localization=Localization(GettextCatalogs("locales")))
    ```
    """

    def __init__(self, folder: str | os.PathLike[str], *, domain: str = "messages") -> None:
        self._folder = Path(folder).absolute()
        self._domain = domain
        self.reload()

    @property
    def locales(self) -> Collection[str]:
        """The language tags: the folder `pt_BR` gives `"pt-BR"`."""
        return self._catalogs.keys()

    def reload(self) -> None:
        """Read the files again. If one is broken, this raises `ValueError` and the earlier catalogs stay."""
        catalogs: dict[str, gettext.NullTranslations] = {}
        for folder in sorted(self._folder.glob("*/LC_MESSAGES")):
            if catalog := _open(folder, self._domain):
                name = re.sub(r"\.[^@]*", "", folder.parent.name)  # Without a charset, as in de_DE.UTF-8.
                catalogs[re.sub("[_@]", "-", name)] = catalog
        if not catalogs:
            raise ValueError(f"There is no catalog like {self._folder / 'de' / 'LC_MESSAGES' / self._domain}.po.")
        folded = {_fold(tag): catalog for tag, catalog in catalogs.items()}
        for tag, catalog in folded.items():
            if parents := [general for general in _fallback_tags(tag) if general != tag and general in folded]:
                catalog.add_fallback(folded[parents[0]])
        self._catalogs = catalogs

    def gettext(self, locale: str | None, text: str) -> str:
        """Translate a text of your own into `context.locale`. Without a translation, it stays as it is."""
        catalog = self._catalogs.get(locale or "")
        return catalog.gettext(text) if catalog and text else text

    def translate(self, locale: str, texts: Sequence[str], /) -> Mapping[str, str]:
        """`gettext` for several texts."""
        return {text: self.gettext(locale, text) for text in texts}


def _open(folder: Path, domain: str) -> gettext.NullTranslations | None:
    compiled, source = folder / f"{domain}.mo", folder / f"{domain}.po"
    if not compiled.is_file():
        return _Uncompiled(source) if source.is_file() else None
    with compiled.open("rb") as file:
        try:
            return gettext.GNUTranslations(file)
        except (OSError, ValueError, LookupError, struct.error) as error:
            raise ValueError(f"{compiled} is not a valid catalog ({error}). Compile it again.") from None
