"""A key file beside a SQLite database, so that tasks survive a restart when no `secret_key` is configured."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from ..._call.keys import KeyRing


def use_key_file(keys: KeyRing, database: Path) -> None:
    """Add the file's key to `keys`. If a key is configured, the file's key only decrypts older tasks."""
    path = database.with_name(database.name + ".key")
    if keys._is_random and not path.exists():
        # Written to a temporary file (mode 0600) and then linked, so that no other worker reads a partial key.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(32) + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    if path.exists():
        try:
            key_id = keys.stage(path.read_text().strip())
        except ValueError:
            raise ValueError(f"{path} holds no key. Restore it, or delete it and lose the unfinished tasks.") from None
        if keys._is_random:
            keys.activate(key_id)
