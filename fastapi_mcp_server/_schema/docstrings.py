"""Descriptions from docstrings in the Google, NumPy and Sphinx styles."""

import inspect
import re
import textwrap
from collections.abc import Collection
from functools import partial
from typing import Any

_HEADINGS = r"(?:Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters)"
_GOOGLE = re.compile(rf"^{_HEADINGS}:[ \t]*\n((?:[ \t].*\n|\n)*)", re.MULTILINE)
# Blank lines, indented lines and entries: names, then a type or an indented line. Prose or a heading ends the section.
_NUMPY_LINE = r"\n|[ \t].*\n|[*\w]+(?:, *[*\w]+)*(?: +:.*\n|(?::.*)?\n(?=[ \t]))"
_NUMPY = re.compile(rf"^{_HEADINGS}[ \t]*\n-{{3,}}[ \t]*\n((?:{_NUMPY_LINE})*)", re.MULTILINE)
_LEADING = re.compile(rf"\A({_HEADINGS}:[ \t]*\n)(\S.*\n(?:.+\n)*)")
_SPHINX = re.compile(r"^:(param|parameter|arg|argument|key|keyword|type) ([^:\n]+):(.*\n(?:[ \t].*\n)*)", re.MULTILINE)
_GOOGLE_ENTRY = re.compile(r"(?:[-*] +)?([*`]*\w+[*`]*(?:, *\w+)*)\s*(?:\(.*?\))?\s*:(.*)", re.DOTALL)
_NOT_A_PARAMETER = re.compile(
    r"[^a-z_].*|(?:note|return|yield|raise|example|warning|tip|hint)s?|important|caution|attention|usage|nb|https?"
)


def describe(function: Any, arguments: Collection[str] = ()) -> tuple[str | None, dict[str, str]]:
    """A docstring's description of the function, and its description of each parameter by name.

    `function` can also be the docstring itself.
    What an argument section holds besides parameters, such as a note, stays in the function's description.
    `arguments` are names that count as parameters although the signature lacks them, such as a model's fields.
    """
    while isinstance(function, partial) and "__doc__" not in vars(function):
        function = function.func
    text = function if isinstance(function, str) else function.__doc__
    if (
        not text
        and callable(function)
        and not (inspect.isroutine(function) or inspect.isclass(function) or isinstance(function, partial))
    ):
        text = type(function).__call__.__doc__
    text = inspect.cleandoc((text or "").split("\f")[0]) + "\n"  # As in FastAPI, a form feed ends the public part.
    # cleandoc has removed the indentation of the entries under a heading on the first line.
    text = _LEADING.sub(lambda match: match[1] + textwrap.indent(match[2], " "), text)
    found = {target.split()[-1]: body for field, target, body in _SPHINX.findall(text) if field != "type"}

    def is_parameter(name: str) -> bool:
        if not _NOT_A_PARAMETER.fullmatch(name) or name in arguments:
            return True
        return callable(function) and name in inspect.signature(function).parameters

    def take_parameters(section: re.Match[str]) -> str:
        rest = []
        for entry in re.split(r"\n(?=\S)", inspect.cleandoc("\n" + section[1])):  # At its least indentation.
            heading, _, body = entry.partition("\n")
            if section.re is _GOOGLE:
                heading, body = match.groups() if (match := _GOOGLE_ENTRY.fullmatch(entry)) else ("", "")
            names = [name.strip("*` ") for name in heading.partition(":")[0].split(",")]
            found.update(dict.fromkeys(names, body))
            if entry.strip(" .\n") not in ("", "None") and not (heading and all(map(is_parameter, names))):
                rest.append(entry)
        return "\n".join([*rest, "\n"]) if rest else ""

    text = _SPHINX.sub("", _NUMPY.sub(take_parameters, _GOOGLE.sub(take_parameters, text)))
    text = re.sub(r"\n{3,}", "\n\n", text).strip() if found else text.strip()
    return text or None, {name: " ".join(body.split()) for name, body in found.items() if body.strip()}
