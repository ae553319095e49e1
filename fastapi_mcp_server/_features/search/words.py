"""Turns names, paths and prose into the terms that a search compares."""

import re
import unicodedata
from functools import lru_cache

from snowballstemmer import stemmer

_MAX_WORD_LENGTH = 40
_CAMEL_CASE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENTS = re.compile("[\u0300-\u036f]")
# Chinese, Japanese and Thai put no spaces between words, nor Korean before an ending. So each pair of neighboring
# characters counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out their vowel signs.
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_INDIC}])+)")
_STOP_WORDS = frozenset(
    """
    a about all also am an and any are as at be been being but by can could d did do does for from had has have he her
    here him his how i if in into is it its just ll m may me might my need of on or our please re s shall she should so
    some such t than that the their them then there these they this those to us ve very want was we were what
    when where which while who whom why will with would you your
    """.split()  # noqa: SIM905
)
# APIs and their callers use different verbs for the same operation.
_VERBS = {
    "GET": "get read fetch retrieve show view list find search query",
    "POST": "create add new make",
    "PUT PATCH POST": "update edit change modify patch set rename mark",
    "DELETE": "delete remove destroy erase",
}
_SYNONYMS = (*_VERBS.values(), "count number many", "self current authenticated")
_COMMAND = re.compile(r"\W*(\w+) (?:an?|the|my|on|to|off|up) ", re.IGNORECASE)


def words(text: str) -> list[str]:
    """The words that carry meaning, in lower case and without accents. `getUser_id` has three."""
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    found: list[str] = []
    for unspaced, word in _WORD.findall(plain):
        if unspaced:
            found += [unspaced[at : at + 2] for at in range(max(1, len(unspaced) - 1))]
        else:
            parts = _CAMEL_CASE.split(word)
            found += [*parts, word] if len(parts) > 1 else parts  # So that `github` finds `GitHub`.
    return [folded for word in found if (folded := word.casefold()[:_MAX_WORD_LENGTH]) not in _STOP_WORDS]


@lru_cache(maxsize=32_768)
def stem(word: str) -> str:
    stemmed: str = stemmer("english").stemWord(word)  # A new stemmer each time, because threads cannot share one.
    return stemmed


SYNONYMS = {stem(word): [stem(other) for other in group.split()] for group in _SYNONYMS for word in group.split()}
"""Maps a stem to the stems that mean the same."""
_METHODS = {stem(verb): methods.split() for methods, verbs in _VERBS.items() for verb in verbs.split()}


def methods_meant(query: str) -> list[str]:
    """The HTTP methods that a query suggests. Without a known verb: a command ("rate a recipe"), or a read."""
    for word in words(query)[:1]:
        if stem(word) in _METHODS:
            return _METHODS[stem(word)]
    command = _COMMAND.match(query)
    return ["POST", "PUT", "PATCH"] if command and words(command[1]) else ["GET"]
