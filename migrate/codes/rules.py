"""What a rule and a finding are."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class Level(str, Enum):
    REWRITE = "rewrite"  #: Done for you.
    MANUAL = "manual"  #: Needs a person: gets a TODO comment and exit status 1.
    NOTE = "note"  #: Worth knowing; nothing is left to do.


@dataclass(frozen=True)
class Rule:
    code: str
    level: Level
    title: str
    why: str
    fix: str
    #: The code runs without an error and does something else, so the report shows it first.
    silent: bool = False


@dataclass(frozen=True, order=True)
class Finding:
    path: Path
    line: int
    code: str
    message: str

    @property
    def rule(self) -> Rule:
        return RULES[self.code]


RULES: dict[str, Rule] = {}


def rule(code: str, level: Level, title: str, why: str, fix: str = "", silent: bool = False) -> str:
    RULES[code] = Rule(code, level, title, why, fix, silent)
    return code
