"""Setting up a SQLite file that several workers share."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path


def use_wal(path: Path, timeout: float) -> None:
    """So that a read never waits for a writer. The switch ignores the busy timeout, hence the loop."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            with closing(sqlite3.connect(path)) as connection:
                connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
