"""Works out which Ray a project was written for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from migrate.codes.errors import MigrateError
from migrate.files.store import folders_under
from migrate.source.gym import is_of_gyms_time
from migrate.source.index import Project

#: The first Ray whose default was the new stack.
_NEW_BY_DEFAULT = Version("2.40")
#: In the JSON of Ray 2's checkpoints, and in the pickled metadata of earlier ones.
_SAVED_BY = re.compile(rb"ray_version.{1,12}?(\d+\.\d+)\.\d", re.DOTALL)


@dataclass(frozen=True)
class OldVersion:
    #: "2" stands for any release of Ray 2.
    number: str
    evidence: str

    @property
    def had_old_stack_by_default(self) -> bool:
        return Version(self.number) < _NEW_BY_DEFAULT


def stated_version(asked: str | None, pinned: Version | None) -> OldVersion | None:
    """What the user says, on the command line or in a dependency file."""
    if asked is None:
        return (
            OldVersion(f"{pinned.major}.{pinned.minor}", "your dependency files")
            if pinned
            else None
        )
    if not re.fullmatch(r"2|(0|1|2)\.\d+(\.\d+)?", asked):
        raise MigrateError(f"--from takes a version of Ray, such as 1.13 or 2.9.3, not {asked!r}.")
    return OldVersion(".".join(asked.split(".")[:2]), "--from")


def old_version(
    original: Project, scripts: Iterable[Path], stated: OldVersion | None, paths: Sequence[Path]
) -> OldVersion:
    """By an earlier run, the user, a checkpoint, or the last Ray that had what the code uses.

    The code is read as the user wrote it, since porting a model removes old imports.
    """
    text = "\n".join(original[path].text for path in scripts)
    if earlier := re.search(r"""written_for=["']([\d.]+)""", text):
        if stated and stated.evidence == "--from" and stated.number != earlier[1]:
            raise MigrateError(
                f"This project was migrated for Ray {earlier[1]}. To change that, run `migrate "
                "undo` first, or edit each `written_for=` in your code."
            )
        return OldVersion(earlier[1], "`written_for` in your code")
    if stated:
        return stated
    by_code = _by_names(original, text)
    # Code moves on from its checkpoints, so one counts only if the code fits its version.
    oldest, newest = _RANGES[by_code]
    fitting = [v for v in _of_checkpoints(paths) if Version(oldest) <= v <= Version(newest)]
    if fitting:
        return OldVersion(str(max(fitting)), "a checkpoint")
    return OldVersion(by_code, "the names that your code uses")


#: What the names in the code suggest, and the releases that had those names.
_RANGES = {
    "1.13": ("0", "2.7"),
    "2.2": ("0", "2.2"),
    "2.9": ("2.7", "2.39"),
    "2.39": ("2.10", "2.39"),
    "2": ("2.0", "2.39"),
}


def _by_names(project: Project, text: str) -> str:
    if "ray.rllib.agents" in text or re.search(r"checkpoint-(\d|\{|%|[\"'])", text):
        return "1.13"
    if is_of_gyms_time(project):
        return "2.2"
    if re.search(r"""\.(env_runners|api_stack)\(|["']env_runners\b|_old_api_stack""", text):
        return "2.39"
    return "2.9" if re.search(r"\.checkpoint\.path|\btrain\.(report|RunConfig)", text) else "2"


def _of_checkpoints(paths: Sequence[Path]) -> Iterator[Version]:
    for folder in (folder for path in paths for folder in folders_under(path)):
        if folder.name.startswith("checkpoint") or (folder / "policies").is_dir():
            for file in (*folder.glob("rllib_checkpoint.json"), *folder.glob("*.tune_metadata")):
                if file.is_file() and (match := _SAVED_BY.search(file.read_bytes())):
                    yield Version(match[1].decode())
