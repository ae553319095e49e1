"""A call's locale, and its reply in that locale."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from fastapi import Depends
from starlette.requests import Request

from ..._call.call import SCOPE_KEY, Call
from ..._call.feature import Feature
from ..._log import logger
from ..._protocol.errors import INTERNAL_ERROR, McpError
from .locales import accepted_languages, best_match
from .translator import Localization, Translator

_MAX_TAG = 64


def requested_languages(request: Request) -> list[str]:
    return accepted_languages(",".join(request.headers.getlist("accept-language")))


class Localizer(Feature):
    def __init__(self, settings: Localization | None) -> None:
        self.in_use = settings is not None
        if settings is not None:
            self.dependencies = [Depends(_locale_chooser(settings))]
            self.translator = Translator(settings)

    async def translate(self, call: Call, documents: Sequence[bytes]) -> Mapping[bytes, bytes] | None:
        settings = self.translator.settings
        try:
            if call.locale is None or call.locale not in settings.translations.locales:
                return {}
            return await self.translator.translate(call.locale, documents)
        except Exception:
            _failed(settings)
            return None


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
