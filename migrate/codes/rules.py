"""What a rule and a finding are."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from textwrap import dedent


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
    #: Code that gets this rule, and what it should become. Both are shown to users, and tested.
    before: str
    after: str
    #: The page under docs/recipes/ that shows the whole fix.
    recipe: str = ""
    #: The code runs without an error and does something else, so the report shows it first.
    silent: bool = False

    @property
    def recipe_page(self) -> str:
        return f"docs/recipes/{self.recipe}.md" if self.recipe else ""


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


def rule(
    code: str,
    level: Level,
    title: str,
    why: str,
    fix: str = "",
    *,
    before: str,
    after: str,
    recipe: str = "",
    silent: bool = False,
) -> str:
    assert code not in RULES, f"{code} is taken"
    before, after = dedent(before).strip(), dedent(after).strip()
    RULES[code] = Rule(code, level, title, why, fix, before, after, recipe, silent)
    return code
