"""Prepares a user's training command to run in a copy of the project, with Ray on loopback."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from migrate.codes.errors import MigrateError
from migrate.files.discover import is_environment, is_link
from migrate.files.paths import shown
from migrate.sandbox.child.job import Job

#: For each run of the script, in seconds.
TIMEOUT = 300
#: A larger file is linked, and copied only if Python opens it to write.
_LARGEST_COPY = 20_000_000
_NOT_COPIED = (".git", ".migrate", "__pycache__")
#: What programs write in a home folder. The rest of the user's can be read.
_OF_THE_RUN = re.compile(r"ray_.*|\.(cache|config|ray)")


@dataclass(frozen=True)
class Command:
    text: str
    project: Path
    #: What follows `python`.
    words: tuple[str, ...]

    @property
    def file(self) -> str:
        return self.words[1].replace(".", "/") + ".py" if self.words[0] == "-m" else self.words[0]


def parse_command(text: str, path: Path) -> Command:
    project = path if path.is_dir() else path.parent
    try:
        words = shlex.split(text.replace("\\", "/") if os.sep == "\\" else text)
    except ValueError as error:
        raise MigrateError(f"--script {text!r} cannot be read: {error}.") from None
    if words and re.fullmatch(r"(py|python[\d.]*)(\.exe)?", Path(words[0]).name):
        words = words[1 + (words[1:2] == ["-u"]) :]
    if words[:1] != ["-m"] or len(words) < 2:
        script = next(iter(words), "")
        if not script.endswith(".py"):
            raise MigrateError(
                f'--script takes a Python file and its flags, as in --script "train.py --lr 3e-4", '
                f'or "-m package.module", not {text!r}.'
            )
        found = [(folder / script).resolve() for folder in (project, Path.cwd())]
        if not (found := [x for x in found if x.is_file() and x.is_relative_to(project)]):
            raise MigrateError(f"There is no {script} in {shown(project)}, where --script runs.")
        words[0] = str(found[0].relative_to(project))
    return Command(text.strip(), project, tuple(words))


@contextmanager
def script_job(
    command: Command, task: str, limits: Mapping[str, float], source: Path | None = None
) -> Iterator[Job]:
    """It runs in a fresh copy of `source`, which is the project unless given."""
    # The paths of Ray's sockets must stay short.
    scratch = Path(tempfile.mkdtemp(prefix="mig", dir="/tmp" if os.path.isdir("/tmp") else None))
    try:
        project, scratch = command.project, scratch.resolve()
        copy = scratch / "work" / project.name
        _copy(source or project, copy)
        _link_all(project.parent, copy.parent)  # For paths such as ../data.
        files = [str(path) for path in copy.rglob("*.py") if not path.is_symlink()]
        inside = re.compile(rf"{re.escape(project.as_posix())}(?=/|$)", re.I * (os.name == "nt"))
        yield Job(
            task,
            timeout=limits.get("timeout", TIMEOUT),
            memory_limit=limits.get("memory_limit", Job.memory_limit),
            sources=dict(zip(files, files, strict=True)),
            folders=[str(copy)],
            command=[inside.sub(lambda _: str(copy), word) for word in command.words],
            copy=str(copy),
            project=str(project),
            environment=_environment(scratch),
        )
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _copy(folder: Path, copy: Path) -> None:
    copy.mkdir(parents=True)
    for path in folder.iterdir():
        if path.name in _NOT_COPIED:
            continue
        if path.is_dir() and not (is_link(path) or is_environment(path)):
            _copy(path, copy / path.name)
            continue
        is_file = path.is_file()
        is_small = is_file and path.stat().st_size <= _LARGEST_COPY and os.access(path, os.R_OK)
        if is_small or (not _linked(copy / path.name, path.resolve()) and is_file):
            shutil.copy(path, copy / path.name)


def _linked(link: Path, target: Path) -> bool:
    """Windows allows links only in its Developer Mode."""
    with suppress(OSError):
        link.symlink_to(target)
    return link.is_symlink()


def _link_all(folder: Path, other: Path) -> None:
    for path in folder.glob("*"):
        if not (_OF_THE_RUN.fullmatch(path.name) or os.path.lexists(other / path.name)):
            _linked(other / path.name, path)


def _environment(scratch: Path) -> dict[str, str]:
    """Ray asks cloud metadata services where it runs, unless the home folder names a provider."""
    (home := scratch / "home").mkdir()
    _link_all(Path.home(), home)
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        **dict.fromkeys(("HOME", "USERPROFILE"), str(home)),
        **dict.fromkeys(("RAY_TMPDIR", "TMPDIR", "TEMP", "TMP"), str(scratch)),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONDONTWRITEBYTECODE": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_prestart_worker_first_driver": "0",
        "OMP_NUM_THREADS": "1",
        "SDL_VIDEODRIVER": "dummy",
        "WANDB_MODE": "disabled",
    }
