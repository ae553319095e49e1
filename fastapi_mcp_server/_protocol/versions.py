"""The revisions of the protocol."""

from enum import StrEnum
from typing import Any


class ProtocolVersion(StrEnum):
    """A revision of the Model Context Protocol. Members are listed oldest first."""

    V2024_11_05 = "2024-11-05"
    V2025_03_26 = "2025-03-26"
    V2025_06_18 = "2025-06-18"
    V2025_11_25 = "2025-11-25"
    V2026_07_28 = "2026-07-28"

    def at_least(self, other: "ProtocolVersion") -> bool:
        """Whether this revision is `other` or a later one."""
        return self >= other  # Revisions are ISO dates, which sort as text.


ALL_VERSIONS = frozenset(ProtocolVersion)
STATELESS = frozenset(v for v in ProtocolVersion if v.at_least(ProtocolVersion.V2026_07_28))
"""Revisions in which every request carries its own version and capabilities."""
HANDSHAKE = ALL_VERSIONS - STATELESS
"""Revisions that begin with `initialize`."""
NEWEST = max(ProtocolVersion)
BY_NAME = {version.value: version for version in ProtocolVersion}


def newest_first(versions: frozenset[ProtocolVersion]) -> list[ProtocolVersion]:
    return sorted(versions, reverse=True)


def parse_versions(versions: Any) -> frozenset[ProtocolVersion]:
    """Check a `protocol_versions=` setting."""
    if versions is None:
        return ALL_VERSIONS
    names = list(versions) if isinstance(versions, list | tuple | set | frozenset) else [versions]
    if not names or any(name not in BY_NAME for name in names):
        raise ValueError(f"protocol_versions={versions!r} must list one or more of {', '.join(BY_NAME)}.")
    return frozenset(BY_NAME[name] for name in names)
