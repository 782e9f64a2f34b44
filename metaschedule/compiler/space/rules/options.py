"""The parameters that the default and the wide rules share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from metaschedule.compiler.schedule.views import AccessInfo
from metaschedule.core.checks import whole, whole_or_none
from metaschedule.core.errors import ArgumentError, suggest

_MOST_LEVELS = 6
_PACKS = ("all", "constants", "none")


@dataclass(frozen=True)
class RuleOptions:
    """See `default_rules`."""

    levels: int = 4
    largest: int | None = None
    pack: str = "all"

    @staticmethod
    def checked(levels: Any, largest: Any, pack: Any) -> RuleOptions:
        if whole("levels", levels, 2) > _MOST_LEVELS:
            raise ArgumentError(f"a tile has at most {_MOST_LEVELS} levels, not {levels}")
        word = {"true": "all", "false": "none"}.get(str(pack).lower(), str(pack).lower())
        if word not in _PACKS:
            raise ArgumentError(f"unknown pack={pack!r:.60}. {suggest(word, _PACKS)}")
        return RuleOptions(int(levels), whole_or_none("largest", largest), word)

    def may_pack(self, read: AccessInfo) -> bool:
        return self.pack == "all" or (self.pack == "constants" and read.constant)

    def __str__(self) -> str:
        """Those that are not at their defaults, as in the name of a space."""
        usual = vars(RuleOptions())
        return ",".join(f"{k}={value}" for k, value in vars(self).items() if value != usual[k])
