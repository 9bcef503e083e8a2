"""What `verify` says of a class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from migrate.sandbox.runner import NOT_CHECKED

EQUIVALENT, PLAUSIBLE, DIFFERENT = "equivalent", "plausible", "different"
_FOR_THE_REAL_ONE = (
    'Its spaces were made up. For the real ones, give --script "train.py --your flags", or --env.'
)


@dataclass(frozen=True)
class Verdict:
    path: Path
    name: str
    #: Whether the outputs were equal: `EQUIVALENT`, `DIFFERENT` or `NOT_CHECKED`.
    status: str
    #: Where it differs, or why it was not checked.
    reasons: list[str] = field(default_factory=list)
    #: Faults that remain although the outputs are equal.
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: The spaces, config and number of steps that the verdict holds for.
    ran_with: dict[str, Any] = field(default_factory=dict)
    #: Why equal outputs do not show that it is equivalent in the user's run.
    doubts: list[str] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        return self.status == EQUIVALENT and not self.problems

    @property
    def label(self) -> str:
        return PLAUSIBLE if self.status == EQUIVALENT and self.doubts else self.status


def verdict_on(path: Path, name: str, result: dict[str, Any]) -> Verdict:
    """From the result of `ported.check_class`."""
    if "error" in result:
        return Verdict(path, name, NOT_CHECKED, [f"ported side: {result['error']}"])
    ran_with = {key: value for key, value in result.items() if key != "parts"}
    differences, problems = ran_with.pop("differences"), ran_with.pop("problems", [])
    notes, unreached = ran_with.pop("notes", []), ran_with.pop("unreached", [])
    doubts = [_FOR_THE_REAL_ONE] * (ran_with.get("spaces_from") == "generic")
    if unreached:
        doubts.append(f"Other observations could reach {', '.join(unreached)}, which none did.")
    status = DIFFERENT if differences else EQUIVALENT
    return Verdict(
        path, name, status, differences, problems, notes, ran_with, [] if differences else doubts
    )


def through_others(verdict: Verdict, others: Sequence[Verdict], how: str) -> Verdict:
    """For a class whose code ran in the checks of others, as their base or their part."""
    equal = [other for other in others if other.status == EQUIVALENT]
    if not equal or any(other.status == DIFFERENT for other in (verdict, *others)):
        return verdict
    doubts = min((other.doubts for other in equal), key=len)
    if verdict.status == EQUIVALENT and (doubts or not verdict.doubts):
        return verdict
    note = f"{how} {', '.join(other.name for other in equal)}."
    return replace(verdict, status=EQUIVALENT, reasons=[], notes=[note], ran_with={}, doubts=doubts)
