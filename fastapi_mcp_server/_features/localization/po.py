"""gettext's text format, which the standard library neither reads nor writes.

polib 1.2 is not used: without an error, it leaves octal escapes undecoded and cuts a text that lacks its last quote.
"""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_CHARSET = re.compile(rb"Content-Type:[^\n]*?charset=([\w.:-]+)", re.IGNORECASE)
_LINE = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr(?:\[[0-9]+\])?)?\s*"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|x([0-9A-Fa-f]{1,2})|(.))")
_MEANINGS = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v", '"': '"', "\\": "\\"}
_SPELLINGS = str.maketrans({meaning: f"\\{letter}" for letter, meaning in _MEANINGS.items()})
_HEADER = "MIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\n"


def read_po(path: Path) -> dict[str, str]:
    """The finished translations, as `msgfmt` would keep them. Raises `ValueError` with the file and the line."""
    messages = {}
    for entry in _entries(path):
        text = entry.get("msgstr") or entry.get("msgstr[0]")
        if text and entry["msgid"] and not entry.keys() & {"msgctxt", "fuzzy"}:
            messages[entry["msgid"]] = text
    return messages


def _decode(path: Path) -> str:
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    declared = _CHARSET.search(data)
    charset = declared[1].decode() if declared and declared[1] != b"CHARSET" else "UTF-8"
    try:
        return data.decode(charset)
    except LookupError:
        raise ValueError(f"{path}: its header names the unknown charset {charset!r}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not {charset}. Save the file as {charset}.") from None


def _entries(path: Path) -> Iterator[dict[str, str]]:
    entry: dict[str, str] = {}
    field, fuzzy, number = "", False, 0
    try:
        for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", _decode(path))), start=1):  # noqa: B007
            if line.startswith("#,"):
                fuzzy = fuzzy or "fuzzy" in re.split(r"[,\s]+", line)
            elif line.startswith("#~"):
                fuzzy = False  # The flag was this obsolete entry's.
            elif line and not line.startswith("#"):
                if not (match := _LINE.fullmatch(line)) or not (match[1] or field):
                    raise SyntaxError('expected msgid, msgstr or text in double quotes, with \\" for a quote in it')
                if match[1] in ("msgctxt", "msgid") and not (match[1] == "msgid" and field == "msgctxt"):
                    if entry:
                        yield _complete(entry, field)
                    entry, fuzzy = {"fuzzy": ""} if fuzzy else {}, False
                elif match[1] and (match[1] in entry or not (match[1] == "msgid" or "msgid" in entry)):
                    raise SyntaxError(f"this {match[1]} has no msgid of its own")
                field = match[1] or field
                entry[field] = entry.get(field, "") + _ESCAPE.sub(_unescape, match[2])
        if entry:
            yield _complete(entry, field)
    except SyntaxError as error:
        raise ValueError(f"{path}, line {number}: {error.msg}.") from None


def _complete(entry: dict[str, str], last_field: str) -> dict[str, str]:
    if not last_field.startswith("msgstr"):
        raise SyntaxError("the entry before this line has no msgstr")
    return entry


def _unescape(match: re.Match[str]) -> str:
    if match[3] in _MEANINGS:
        return _MEANINGS[match[3]]
    if match[3] is None and (code := int(match[1], 8) if match[1] else int(match[2], 16)) < 0x80:
        return chr(code)
    raise SyntaxError(f"the escape {match[0]} cannot be read. Write the character itself, or \\\\ for a backslash")


def write_pot(messages: Mapping[str, Sequence[str]]) -> str:
    """A template, from each text and the places that use it. It has no date, so it changes only with the texts."""
    entries = [f'msgid ""\nmsgstr {_quoted(_HEADER)}\n']
    for text, places in messages.items():
        comments = "".join(f"#. {' '.join(place.split())}\n" for place in places)
        entries.append(f'{comments}msgid {_quoted(text)}\nmsgstr ""\n')
    return "\n".join(entries)


def _quoted(text: str) -> str:
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    return "\n".join(f'"{line.translate(_SPELLINGS)}"' for line in (lines if len(lines) == 1 else ["", *lines]))
