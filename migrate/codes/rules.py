"""What a rule and a finding are."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from textwrap import dedent


class Level(str, Enum):
    REWRITE = "rewrite"  #: Done for you.
    MANUAL = "manual"  #: Needs a person: gets a TODO comment and exit status 1.
    NOTE = "note"  #: Worth knowing; nothing is left to do.


_IN_WORDS = {Level.REWRITE: "done for you", Level.MANUAL: "needs you", Level.NOTE: "a note"}


@dataclass(frozen=True)
class Rule:
    code: str
    level: Level
    title: str
    why: str
    fix: str
    #: A diff from code that gets this rule to what it should become. Both are shown, and tested.
    example: str
    #: The page under docs/recipes/ that shows the whole fix.
    recipe: str = ""
    #: The code runs without an error and does something else, so the report shows it first.
    silent: bool = False

    @property
    def before(self) -> str:
        return self._without("+")

    @property
    def after(self) -> str:
        return self._without("-")

    def _without(self, sign: str) -> str:
        lines = dedent(self.example).strip("\n").split("\n")
        return "\n".join(line[2:] for line in lines if not line.startswith(sign))

    @property
    def recipe_page(self) -> str:
        return f"docs/recipes/{self.recipe}.md" if self.recipe else ""

    @property
    def explanation(self) -> str:
        """For `migrate explain` and docs/codes.md: Markdown that also reads well in a terminal."""
        parts = [
            f"{self.code}: {self.title} ({_IN_WORDS[self.level]})",
            self.why,
            self.fix and f"What to do: {self.fix}",
            f"Before:\n\n```python\n{self.before}\n```",
            f"After:\n\n```python\n{self.after}\n```",
            self.recipe and f"The repository has a recipe that runs: {self.recipe_page}",
        ]
        return "\n\n".join(filter(None, parts))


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


def _register(
    level: Level,
    code: str,
    title: str,
    why: str,
    fix: str = "",
    *,
    example: str,
    recipe: str = "",
    silent: bool = False,
) -> str:
    assert code not in RULES, f"{code} is taken"
    signs = {line[:2].ljust(2) for line in dedent(example).split("\n")}
    assert signs <= {"- ", "+ ", "  "}, f"the example of {code} is not a diff"
    RULES[code] = Rule(code, level, title, why, fix, example, recipe, silent)
    return code


#: Each enters a rule of its level in `RULES`, and returns its code.
rewrite = partial(_register, Level.REWRITE)
manual = partial(_register, Level.MANUAL)
note = partial(_register, Level.NOTE)
