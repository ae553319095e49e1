"""Sealing: encrypting and authenticating state with AES-256-GCM, under keys that can be rotated."""

import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from .._protocol.codec import from_token, to_token

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

ENVIRONMENT_VARIABLE = "MCP_SECRET_KEY"

_FORMAT = "v1"
_MIN_KEY_BYTES = 32
_MIN_DISTINCT_BYTES = 8  # Refuses "aaaa…" and "changeme" repeated; random hex passes.
_SALT_BYTES = 24
_RANDOM_MARK = "~"  # Begins the id of a key that only one process has.


@runtime_checkable
class StateProtector(Protocol):
    """Protects state in place of the built-in keys, for example with a KMS. Pass one as `secret_key=`."""

    async def seal(self, plaintext: bytes, binding: bytes, /) -> str:
        """Encrypt `plaintext`, and authenticate it together with `binding`."""

    async def unseal(self, token: str, binding: bytes, /) -> bytes:
        """Undo `seal`. Raise if the token was altered, or was sealed with another `binding`."""


class Refused(ValueError):
    """Sealed state cannot be decrypted. The message says why, and is safe to log."""


class ForeignKey(ValueError):
    """The token was sealed with a random key of another process."""


def _derive(secret: bytes, label: bytes) -> bytes:
    return hmac.digest(secret, b"fastapi_mcp_server/" + label, "sha256")


class KeyRing:
    """The keys that seal state. The first seals, and all of them unseal.

    Without keys, it reads `MCP_SECRET_KEY` (comma-separated, newest first), or else makes a random one.

    ```python
    keys = KeyRing([current])
    key_id = keys.stage(new)  # on every node; then on every node:
    keys.activate(key_id)
    ```
    """

    def __init__(self, keys: str | bytes | Sequence[str | bytes] | None = None) -> None:
        if keys is None and (configured := os.environ.get(ENVIRONMENT_VARIABLE)):
            keys = [key.strip() for key in configured.split(",")]
        self._keys: dict[str, bytes] = {}
        if keys is None:
            self._keys[_RANDOM_MARK + secrets.token_hex(6)] = secrets.token_bytes(_MIN_KEY_BYTES)
        else:
            for key in keys if isinstance(keys, Sequence) and not isinstance(keys, str | bytes) else [keys]:
                self.stage(key)
        if not self._keys:
            raise ValueError("secret_key= is an empty list. Give at least one key.")
        self._active = next(iter(self._keys))

    def __repr__(self) -> str:
        return f"<KeyRing {self.fingerprint}>"

    @property
    def key_ids(self) -> tuple[str, ...]:
        """The active key's id, then the others. Ids reveal nothing of the keys."""
        return (self._active, *sorted(self._keys.keys() - {self._active}))

    @property
    def fingerprint(self) -> str:
        """Equal on two nodes exactly when they have the same keys and the same active one."""
        return hashlib.sha256(",".join(self.key_ids).encode()).hexdigest()[:16]

    @property
    def _is_random(self) -> bool:
        """Whether the active key exists in this process only."""
        return self._active.startswith(_RANDOM_MARK)

    def stage(self, key: str | bytes) -> str:
        """Accept what `key` seals, without sealing with it yet. Returns its id."""
        if not isinstance(key, str | bytes):
            raise TypeError(f"A secret key (secret_key=) must be str or bytes, not {type(key).__name__}.")
        secret = key.encode() if isinstance(key, str) else key
        if len(secret) < _MIN_KEY_BYTES or len(set(secret)) < _MIN_DISTINCT_BYTES:
            raise ValueError(
                f"A secret key (secret_key= or {ENVIRONMENT_VARIABLE}) must be at least {_MIN_KEY_BYTES} random "
                "bytes. Make one with `fastapi-mcp-server keygen`, or with `secrets.token_urlsafe(32)`."
            )
        key_id = _derive(secret, b"key id")[:6].hex()
        self._keys[key_id] = secret
        return key_id

    def activate(self, key_id: str) -> None:
        """Seal with a staged key from now on."""
        self._active = self._known(key_id)

    def retire(self, key_id: str) -> None:
        """Forget a key. What it sealed no longer opens."""
        if key_id == self._active:
            raise ValueError("The active key cannot be retired. Activate another first.")
        del self._keys[self._known(key_id)]

    def _pseudonym(self, text: str) -> str:
        """A keyed hash of `text`, which stays the same until another key is activated."""
        return _derive(self._keys[self._active], b"pseudonym/" + text.encode())[:8].hex()

    def _known(self, key_id: str) -> str:
        if key_id not in self._keys:
            # The argument is not shown: it may be a key, passed by mistake.
            raise ValueError(f"Pass one of the key ids {self.key_ids}, as `stage` returns them.")
        return key_id

    async def seal(self, plaintext: bytes, binding: bytes, /) -> str:
        """See `StateProtector`."""
        key_id, salt = self._active, secrets.token_bytes(_SALT_BYTES)
        sealed = _cipher(self._keys[key_id], salt).encrypt(salt[:12], plaintext, binding)
        return f"{_FORMAT}.{key_id}.{to_token(salt + sealed)}"

    async def unseal(self, token: str, binding: bytes, /) -> bytes:
        """See `StateProtector`."""
        from cryptography.exceptions import InvalidTag

        parts = token.split(".", 2)
        if parts[0] != _FORMAT and re.fullmatch(r"v[1-9][0-9]{0,3}", parts[0]):
            raise Refused(f"its format is {parts[0]}, and this release of the package reads {_FORMAT}")
        if len(parts) != 3 or parts[0] != _FORMAT:
            raise Refused("it is not sealed state")
        _, key_id, body = parts
        if key_id not in self._keys:
            if key_id.startswith(_RANDOM_MARK):
                raise ForeignKey
            raise Refused(f"this process does not have its key (secret_key= or {ENVIRONMENT_VARIABLE})")
        try:
            data = from_token(body)
            salt = data[:_SALT_BYTES]
            return _cipher(self._keys[key_id], salt).decrypt(salt[:12], data[_SALT_BYTES:], binding)
        except (InvalidTag, ValueError):
            raise Refused("it was altered, or belongs to another caller or call") from None


def _cipher(secret: bytes, salt: bytes) -> "AESGCM":
    """A cipher with a new key for each message, because AES-GCM is safe for only so many messages under one key."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # Slow to import, and many servers never seal.

    return AESGCM(_derive(secret, b"seal v1/" + salt))
