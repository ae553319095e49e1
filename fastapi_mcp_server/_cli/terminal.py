"""Printing and prompts. Stdout holds only a command's result, and control characters are escaped."""

import json
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

import typer

from .entries import alternatives, part

if TYPE_CHECKING:
    from mcp import types

# Control characters except tab and newline, bidirectional overrides, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text).replace("\r\n", "\n"))


def say(text: object) -> None:
    typer.echo(printable(text), err=True)


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """What the app or its children print in this block goes to stderr, and so stays out of a redirected result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def answer(question: "types.ElicitRequestParams") -> dict[str, Any] | bool:
    """Prompt in the terminal. This blocks the event loop, because Ctrl-C cannot interrupt a prompt in a thread."""
    say(question.message)
    with _interruptible():
        if question.mode == "url":
            say(question.url)
            return typer.confirm("Have you opened this page?", err=True)
        required = part(question.requested_schema, "required", list)
        fields = part(question.requested_schema, "properties", dict)
        answers = {name: _prompt(name, part(fields, name, dict), name in required) for name in fields}
        if not answers:
            return typer.confirm("Do you agree?", err=True)
        return {name: value for name, value in answers.items() if value is not None}


@contextmanager
def _interruptible() -> Iterator[None]:
    """Make Ctrl-C raise KeyboardInterrupt. asyncio's handler would cancel a task and leave the prompt waiting."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _prompt(name: str, field: dict[str, Any], required: bool) -> Any:
    label, kind, default = printable(field.get("title") or name), field.get("type"), field.get("default")
    if field.get("description"):
        say(field["description"])
    if kind == "boolean":
        return typer.confirm(label, default=bool(default), err=True)
    source = field.get("items", field)
    constants = [option["const"] for option in alternatives(source) if isinstance(option, dict) and "const" in option]
    choices = [str(choice) for choice in part(source, "enum", list) or constants]
    if choices:
        label += printable(f" ({'any of ' * (kind == 'array')}{', '.join(choices)})")
    if default is not None:
        label += printable(f" [{default}]")
    while True:
        text = typer.prompt(label, default="", show_default=False, err=True)
        if not text and (default is not None or not required):
            return default
        try:
            return _parse(text, kind, choices)
        except ValueError:
            say("Choose from the list." if choices else f"Enter a value of type {kind}.")


def _parse(text: str, kind: object, choices: list[str]) -> Any:
    words = [word.strip() for word in text.split(",")] if kind == "array" else [text]
    if not text or (choices and not all(word in choices for word in words)):
        raise ValueError
    if kind in ("integer", "number"):
        number = int(text) if kind == "integer" else float(text)
        json.dumps(number, allow_nan=False)
        return number
    return words if kind == "array" else text
