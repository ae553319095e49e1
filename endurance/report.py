"""What a command found."""

import asyncio
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Awaitable


class Report:
    def __init__(self) -> None:
        self.passed: list[str] = []
        self.failed: list[str] = []

    def note(self, text: str) -> None:
        print(f"      {text}", flush=True)

    def row(self, *cells: int | str) -> None:
        """A line of a table in README.md."""
        self.note("| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else cell for cell in cells) + " |")

    def check(self, claim: str, holds: object, evidence: object = "") -> None:
        (self.passed if holds else self.failed).append(claim)
        print(f"{'ok  ' if holds else 'FAIL'}  {claim}{f': {evidence}' if evidence else ''}", flush=True)

    async def attempt(self, claim: str, work: Awaitable[object], timeout: float = 90) -> None:
        """A check that holds unless `work` raises."""
        try:
            await asyncio.wait_for(work, timeout)
        except Exception as error:
            while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            self.check(claim, False, repr(error)[:600])
        else:
            self.check(claim, True)


def add_faults(parser: ArgumentParser) -> None:
    parser.add_argument("--faults", action="store_true", help="plant defects, and succeed only if every check fails")


def tally(counts: Counter[str], most: int | None = None) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common(most))
