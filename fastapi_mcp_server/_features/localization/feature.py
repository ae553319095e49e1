"""Chooses each call's locale, and translates what the server publishes into it."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import anyio.to_thread
from fastapi import Depends
from pydantic_core import from_json
from starlette.requests import Request

from ..._cache import BoundedCache
from ..._call.call import SCOPE_KEY, Call
from ..._call.server import Feature, Server
from ..._fastapi import is_async
from ..._log import logger
from ..._protocol.codec import JsonObject, dump
from ..._protocol.errors import INTERNAL_ERROR, McpError
from ..._schema.json_schema import children
from ..._settings import expect_number
from .translations import Translations, best_match, requested_languages

_TEXTS = ("title", "description", "instructions")
_MAX_THREADS = 64  # A lookup that has timed out keeps its thread, and no longer counts against anyio's 40.
_ENTRY_OVERHEAD = 256  # Roughly what Python spends on one cached entry, beside its text.
_MAX_TAG = 64


@dataclass(frozen=True)
class Localization:
    """Publishes titles, descriptions and instructions in each caller's language.

    ```python
    McpRouter(localization=Localization(GettextCatalogs("locales")))
    ```
    """

    translations: Translations
    _: KW_ONLY
    source_locale: str = "en"
    """The language of the text in your code. It is served when no other fits."""
    locale: Callable[..., Any] | None = None
    """A dependency that returns the caller's language tag, or None to go by `Accept-Language`."""
    on_error: Literal["fallback", "fail"] = "fallback"
    """When a lookup fails: whether the whole reply is in the source language, or an error."""
    timeout: float = 5
    """Seconds after which a lookup has failed."""
    max_cache_bytes: int = 16 * 1024 * 1024
    """The size of the cache of translated list entries, for all locales together."""

    def __post_init__(self) -> None:
        if not isinstance(self.translations, Translations):
            raise TypeError('Localization takes GettextCatalogs("locales"), or an object with locales and translate.')
        if not (self.locale is None or callable(self.locale)):
            raise TypeError("Localization.locale takes a dependency. For the language of your code, use source_locale.")
        if self.on_error not in ("fallback", "fail"):
            raise ValueError(f"Localization.on_error must be 'fallback' or 'fail', not {self.on_error!r}.")
        expect_number("Localization.timeout", self.timeout)
        expect_number("Localization.max_cache_bytes", self.max_cache_bytes, or_zero=True)


def places(document: JsonObject) -> Iterator[tuple[JsonObject, str]]:
    """Where a list entry, or the server's description of itself, holds text for people and models."""
    holders = [document, *document.get("arguments", ())]
    for key in ("inputSchema", "outputSchema"):
        holders += _subschemas(document.get(key))
    for holder in holders:
        for key in _TEXTS if holder is document else _TEXTS[:2]:
            if isinstance(holder.get(key), str) and holder[key]:
                yield holder, key


def _subschemas(schema: Any) -> Iterator[JsonObject]:
    if isinstance(schema, dict):
        yield schema
        for child in (*children(schema), *schema.get("$defs", {}).values(), *schema.get("definitions", {}).values()):
            yield from _subschemas(child)


class Localizer(Feature):
    def __init__(self, server: Server, settings: Localization) -> None:
        self.dependencies = [Depends(_locale_chooser(settings))]
        self.settings = settings
        self._threads = threading.BoundedSemaphore(_MAX_THREADS)
        self._cache: BoundedCache[tuple[str, bytes], bytes] = BoundedCache(settings.max_cache_bytes)
        server.translate = self.translate

    def reload(self) -> None:
        if reload := getattr(self.settings.translations, "reload", None):
            if is_async(reload):
                raise TypeError("The reload() of translations must be a plain `def`.")
            reload()
        self._cache = BoundedCache(self.settings.max_cache_bytes)

    async def translate(self, call: Call, documents: Sequence[bytes]) -> Mapping[bytes, bytes] | None:
        try:
            if call.locale is None or call.locale not in self.settings.translations.locales:
                return {}
            return await self._translate(call.locale, documents)
        except Exception:
            _failed(self.settings)
            return None

    async def _translate(self, locale: str, sources: Sequence[bytes]) -> Mapping[bytes, bytes]:
        """Each JSON document, translated. All that are not cached share one lookup."""
        cache = self._cache  # So that a lookup that outlasts a reload cannot fill the new cache.
        done = {source: found for source in sources if (found := cache.get((locale, source))) is not None}
        documents = {source: from_json(source) for source in sources if source not in done}
        wanted = [place for document in documents.values() for place in places(document)]
        if wanted:
            texts = await self._look_up(locale, list(dict.fromkeys(holder[key] for holder, key in wanted)))
            for holder, key in wanted:
                if not isinstance(text := texts.get(holder[key]), str | None):
                    raise TypeError(f"A translation must be text, not {type(text).__name__}.")
                holder[key] = text or holder[key]
        for source, document in documents.items():
            done[source] = dump(document)
            cache.put((locale, source), done[source], size=len(source) + len(done[source]) + _ENTRY_OVERHEAD)
        return done

    async def _look_up(self, locale: str, texts: list[str]) -> Mapping[str, str]:
        translate = self.settings.translations.translate
        with anyio.fail_after(self.settings.timeout):
            if is_async(translate):
                found = translate(locale, texts)
            else:
                found = await anyio.to_thread.run_sync(self._in_thread, locale, texts, abandon_on_cancel=True)
            return await found if inspect.isawaitable(found) else found

    def _in_thread(self, locale: str, texts: list[str]) -> Mapping[str, str] | Awaitable[Mapping[str, str]]:
        if not self._threads.acquire(blocking=False):
            raise TimeoutError(f"{_MAX_THREADS} earlier lookups have not returned.")
        try:
            return self.settings.translations.translate(locale, texts)
        finally:
            self._threads.release()


def _locale_chooser(settings: Localization) -> Callable[..., Awaitable[None]]:
    """An endpoint dependency that gives a call its locale, unless an earlier round has."""

    async def choose_locale(request: Request, wanted: Any = Depends(settings.locale or _no_preference)) -> None:
        call: Call = request.scope[SCOPE_KEY]
        if not isinstance(wanted, str | None):
            raise TypeError(f"Localization.locale must return a language tag or None, not {type(wanted).__name__}.")
        if call.locale is None:
            try:
                offered = [settings.source_locale, *settings.translations.locales]
            except Exception:
                _failed(settings)
                offered = []
            preferred = [(wanted or "")[:_MAX_TAG], *requested_languages(request)]
            call.locale = best_match(preferred, offered) or settings.source_locale

    return choose_locale


async def _no_preference() -> None:
    return None


def _failed(settings: Localization) -> None:
    logger.exception("Looking up translations failed.")
    if settings.on_error == "fail":
        raise McpError(INTERNAL_ERROR, "The translations are not available. Try again shortly.") from None
