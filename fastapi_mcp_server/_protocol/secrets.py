"""Finding secrets in data, and replacing them with `[hidden]`. All of it takes time linear in the data's size."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic_core import from_json, to_json

from .content import EmbeddedResource, ResourceLink, Text, as_block
from .shaping import ToolOutput

HIDDEN = "[hidden]"

_MIN_CREDENTIAL = 8  # A shorter value would match ordinary words.
_MIN_LISTED_TOKEN = 16  # Under a plural name, shorter text is more likely a tokenizer's output.
_MAX_NAME = 128
# These match the end of a name in snake_case. A name can also run its words together, as `clientsecret` does.
_SECRET_NAME = re.compile(
    r"(password|passwd|(?<![a-z])pwd|passphrase|secret|token|credential|authorization|jwt"
    r"|(api|access|secret|private|signing|encryption|fernet|hmac|auth|session|master|admin|account|webhook)_?key)"
    r"s?(_(hash|value|confirm|confirmation|digest|base))?$"
)
_HARMLESS_TOKEN = re.compile(
    r"(?<![a-z])((next)?page|next|prev|previous|continuation|pagination|paging|cursor|sync|delta|skip|start|starting"
    r"|resume|idempotency|progress|stop|bos|eos|pad)_?tokens?(_[a-z]+)?$"
)
_NAMING_KEYS = ("key", "name")  # As in {"key": "API_TOKEN", "value": "..."}.
# A header that ends in one of these says whose request it is. Its value is data that results repeat.
_IDENTIFYING = frozenset(
    {"id", "tenant", "user", "username", "email", "version", "account", "org", "organization", "region", "agent"}
    | {"project", "workspace", "language", "accept", "type", "url", "host", "path", "home", "dir"}
)

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Each begins with a literal, and then cannot begin again inside its own match, which keeps a search linear.
_JWT = re.compile(r"eyJ(?<![\w-]eyJ)[\w-]{8,}+(?:\.[\w-]*+){2,4}", re.ASCII)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*+:)[^\s/@]++(?=@)")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]++)(["']\s?:\s?["']|\s?=\s?["'](?![\s+),])|=)""")
_VALUE_END = {"=": re.compile(r"""[^\s&"'<>]*"""), '"': re.compile(r'(?:[^"\\]|\\.)*+'), "'": re.compile(r"[^']*")}
_HINTS = (b"pass", b"pwd", b"secret", b"token", b"key", b"credential", b"authoriz", b"jwt", b"eyj", b"://")


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def _is_secret(name: str) -> bool:
    snake_case = "_".join(words_of(name))
    return bool(_SECRET_NAME.search(snake_case)) and not _HARMLESS_TOKEN.search(snake_case)


def is_secret_name(name: str) -> bool:
    """Whether text under this name is a secret: `password`, `apiKey` or `access_token`, but not `next_page_token`."""
    return len(name) <= _MAX_NAME and _is_secret(name)


def credentials_in(named: Mapping[str, str]) -> Iterator[str]:
    """The credentials among headers or environment variables that are sent to someone."""
    for name, value in named.items():
        words = words_of(name)
        if words == ["cookie"]:  # Most cookies are settings, and those are short.
            cookies = (pair.partition("=")[2].strip(' "') for pair in value.split(";"))
            yield from (each for each in cookies if len(each) >= _MIN_LISTED_TOKEN)
        elif "session" in words or not _IDENTIFYING.intersection(words[-1:]):
            yield from (each for each in [value.split()[-1] if value.strip() else ""] if len(each) >= _MIN_CREDENTIAL)


def hide_secrets(
    value: Any, known: Collection[str] = (), *, only_known: bool = False, names: Collection[str] = ()
) -> Any:
    """A copy of JSON data without `known` credentials, JWTs, passwords in URLs, text under a secret's name, and
    any value under one of `names`."""
    spellings = _spellings(known)

    def clean(text: str) -> str:
        for spelling in spellings:
            text = text.replace(spelling, HIDDEN)
        return text if only_known else _hide_in_text(text)

    def walk(item: Any, least: int | None) -> Any:
        """`least` is the length from which text is a secret here, if it is under a secret's name."""
        if type(item) is str:
            return HIDDEN if least is not None and len(item) >= least else clean(item)
        if type(item) is list:
            return [walk(each, least and _MIN_LISTED_TOKEN) for each in item]
        if type(item) is not dict:
            return item
        item = item | {key: HIDDEN for key in names if key in item} if names else item
        is_pair = "value" in item and not only_known and (least is not None or _names_a_secret(item))
        return {
            clean(key) if spellings or "eyJ" in key else key: (
                walk(each, 1 if (is_pair and key == "value") or (not only_known and is_secret_name(key)) else None)
                if type(each) in (str, list, dict)
                else each
            )
            for key, each in item.items()
        }

    return walk(value, None)


def _names_a_secret(pair: Mapping[str, Any]) -> bool:
    return any(type(name := pair.get(key)) is str and is_secret_name(name) for key in _NAMING_KEYS)


def _spellings(known: Collection[str]) -> list[str]:
    """Longest first, so that a credential which contains another is hidden whole."""
    found = {*known}
    for each in (each for each in known if not each.replace("-", "").replace("_", "").replace(".", "").isalnum()):
        found |= {quote(each, safe=""), quote_plus(each), each.replace("/", "\\/"), json.dumps(each)[1:-1]}
    return sorted(found, key=len, reverse=True)


def _hide_in_text(text: str) -> str:
    if "eyJ" in text:
        text = _JWT.sub(HIDDEN, text)
    if "@" in text and "://" in text:
        text = _URL_PASSWORD.sub(rf"\1{HIDDEN}", text)
    if ("=" not in text and '"' not in text and "'" not in text) or not _has_hint(text.encode(errors="replace")):
        return text
    parts, end = [], 0
    for match in _ASSIGNMENT.finditer(text):
        if match.start() >= end and is_secret_name(match[1]):
            value = _VALUE_END[match[2][-1]].match(text, match.end())
            if value and value[0]:
                parts += [text[end : match.end()], HIDDEN]
                end = value.end()
    return "".join([*parts, text[end:]])


def _has_hint(data: bytes) -> bool:
    return any(map(data.lower().__contains__, _HINTS))


def hide_in_output(output: ToolOutput, known: Collection[str], *, only_known: bool) -> ToolOutput:
    """Most results hold nothing like a secret, and are only searched."""
    if (data := output.structured) is not None and (
        (not only_known and _has_hint(data)) or (known and any(each.encode() in data for each in _spellings(known)))
    ):
        output = output._replace(structured=to_json(hide_secrets(from_json(data), known, only_known=only_known)))
    if not (output.blocks or output.meta):
        return output

    def clean(text: str) -> str:
        if text[:1] in ("{", "["):  # Servers repeat their structured content as text.
            try:
                hidden = hide_secrets(parsed := from_json(text), known, only_known=only_known)
                return text if hidden == parsed else to_json(hidden).decode()
            except ValueError:
                pass
        return str(hide_secrets(text, known, only_known=only_known))

    blocks: list[Any] = []
    block: Any
    for block in map(as_block, output.blocks):
        name = {Text: "text", EmbeddedResource: "data", ResourceLink: "uri"}.get(type(block), "")
        blocks.append(
            replace(block, **{name: clean(text)}) if isinstance(text := getattr(block, name, 0), str) else block
        )
    meta = output.meta and hide_secrets(dict(output.meta), known, only_known=True)
    return output._replace(blocks=blocks, meta=meta)
