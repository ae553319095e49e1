"""Skills: folders of instructions, served as resources with a catalog of digests.

This module has what an application passes in. The rest of the feature is imported on first use.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypedDict

from ..._settings import Cache

Source = str | os.PathLike[str] | Mapping[str, str | bytes]


class SkillOptions(TypedDict, total=False):
    prefix: str
    """Path segments before the name: `"billing"` gives `skill://billing/refunds/SKILL.md`."""
    visible: Callable[..., Any]
    """A predicate, which can take dependencies. If it returns False, the skill and its files are hidden."""
    dependencies: Sequence[Any]
    """Dependencies that run for every lookup and read. If one raises, lists omit the skill too."""
    listed: bool | Callable[..., Any]
    """False, or a predicate: whether lists show it. A skill that is not listed can still be read by its URI."""
    tags: Sequence[str]
    cache: Cache
    """The cache hint of lookups and reads."""


@dataclass(frozen=True)
class SkillPage:
    """One page from an application's own `skills/list` handler: the URIs that `add_skill` returned."""

    skills: Sequence[str]
    _: KW_ONLY
    next_cursor: str | None = None
