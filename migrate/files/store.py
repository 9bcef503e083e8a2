"""`.migrate/`: the originals of everything that was rewritten, and atomic writes.

    manifest.json              {"format": 1, "pending": [...], "files": {path: [revision, ...]}}
    originals/<path>.<hash>    a file's bytes before a run; a name that is too long is cut short
    lock                       there while a command writes

Originals and manifest are written before any source file. `pending` lists the files of a run
until it has written them all, so that the next command can take back half a run.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from migrate.codes.errors import MigrateError
from migrate.files.discover import is_environment

FOLDER = ".migrate"
FORMAT = 1
#: What `write_atomically` names its files.
TEMPORARY = f"{FOLDER}-????????.tmp"
_LONGEST_NAME = 255


@dataclass(frozen=True)
class Change:
    """`after` equals `before` for a file that is kept only for `verify` to compare against."""

    path: Path
    before: bytes
    after: bytes
    ported: tuple[str, ...] = ()


@dataclass(frozen=True)
class Revision:
    before: str
    after: str
    ported: list[str]


@dataclass(frozen=True)
class Undo:
    content: bytes | None
    #: Those from before an edit of the user's.
    revisions_left: list[Revision]

    @property
    def is_blocked(self) -> bool:
        return self.content is None and bool(self.revisions_left)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _digest_on_disk(path: Path) -> str | None:
    return digest(path.read_bytes()) if path.is_file() else None


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file in one step, keeping its permissions and, where allowed, its owner."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f"{FOLDER}-", suffix=".tmp")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        model = (path if path.exists() else path.parent).stat()
        with contextlib.suppress(OSError, AttributeError):
            os.chown(name, model.st_uid, model.st_gid)
        mode = model.st_mode & 0o7777 if path.exists() else model.st_mode & 0o666 | stat.S_IWUSR
        if os.name == "nt" and not mode & stat.S_IWUSR:
            _replace_read_only(name, path)
        else:
            os.chmod(name, mode)
            os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)


def _replace_read_only(new: str, path: Path) -> None:
    """Windows neither replaces nor removes such a file."""
    path.chmod(stat.S_IREAD | stat.S_IWRITE)
    try:
        os.replace(new, path)
    finally:
        path.chmod(stat.S_IREAD)


class Store:
    """The `.migrate/` folder in `root`, which need not exist yet."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / FOLDER
        self.pending: list[str] = []
        self.files: dict[str, list[Revision]] = {}
        self._manifest = self.folder / "manifest.json"
        if self._manifest.exists():
            self._load()

    def _load(self) -> None:
        try:
            data = json.loads(self._manifest.read_bytes())
            if data["format"] > FORMAT:
                raise MigrateError(
                    f"{self._manifest} has format {data['format']}, from a newer rlmodule-rnn. "
                    "Upgrade the package."
                )
            self.pending = list(data["pending"])
            for name, revisions in data["files"].items():
                if not (self.root / name).resolve().is_relative_to(self.root):
                    raise ValueError(f"{name} is outside the folder")
                self.files[name] = [Revision(**revision) for revision in revisions]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise MigrateError(
                f"{self._manifest} is damaged ({error}). Restore it, or move {self.folder} away; "
                "the files in its `originals` folder are your code from before the port."
            ) from None

    def _save(self) -> None:
        files = {name: [asdict(r) for r in revisions] for name, revisions in self.files.items()}
        data = {"format": FORMAT, "pending": self.pending, "files": files}
        write_atomically(self._manifest, json.dumps(data, indent=1).encode())

    def _original_path(self, name: str, revision: Revision) -> Path:
        # Not ending in .py, so that linters and test runners pass over it.
        path, ending = self.folder / "originals" / name, f".{revision.before[:12]}"
        stem = path.name
        while len(os.fsencode(stem + ending)) > _LONGEST_NAME:
            stem = stem[:-1]
        return path.with_name(stem + ending)

    def original(self, name: str, revision: Revision) -> bytes:
        path = self._original_path(name, revision)
        if _digest_on_disk(path) != revision.before:
            raise MigrateError(
                f"The original of {self.root / name}, {path}, is missing or was edited. Restore it "
                "from a backup or from version control."
            )
        return path.read_bytes()

    def begin(self, changes: Sequence[Change]) -> None:
        """Keep the originals. The sources are not touched."""
        for change in changes:
            name = change.path.relative_to(self.root).as_posix()
            revision = Revision(digest(change.before), digest(change.after), list(change.ported))
            write_atomically(self._original_path(name, revision), change.before)
            self.files.setdefault(name, []).append(revision)
            self.pending.append(name)
        self._save()

    def finish(self) -> None:
        self.pending = []
        self._save()

    def roll_back(self) -> None:
        """Take back what an interrupted run had written. Later edits stay, with their originals."""
        for name in self.pending:
            revision = self.files[name][-1]
            if _digest_on_disk(self.root / name) == revision.after != revision.before:
                write_atomically(self.root / name, self.original(name, revision))
            if _digest_on_disk(self.root / name) == revision.before:
                self.files[name].pop()
        if self.pending:
            self.pending = []
            self._save_or_remove()

    def plan_undo(self, under: Path) -> dict[str, Undo]:
        """For each file `under` a path, go back through its revisions as far as no edit is lost."""
        plans = {}
        for name in self._names_under(under):
            state, content, left = _digest_on_disk(self.root / name), None, list(self.files[name])
            while left:
                revision = left[-1]
                if revision.before not in (revision.after, state):
                    if state not in (revision.after, None):
                        break
                    state, content = revision.before, self.original(name, revision)
                left.pop()
            plans[name] = Undo(content, left)
        return plans

    def apply_undo(self, plans: dict[str, Undo]) -> None:
        for name, plan in plans.items():
            if plan.content is not None:
                write_atomically(self.root / name, plan.content)
            self.files[name] = plan.revisions_left
        self.pending = [name for name in self.pending if name not in plans]
        self._save_or_remove()

    def _names_under(self, path: Path) -> list[str]:
        return [name for name in self.files if (self.root / name).is_relative_to(path)]

    def _save_or_remove(self) -> None:
        self.files = {name: revisions for name, revisions in self.files.items() if revisions}
        if self.files:
            self._save()
            return
        # The manifest goes first: without it, the rest is no longer a store.
        self._manifest.unlink(missing_ok=True)
        shutil.rmtree(self.folder / "originals", ignore_errors=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()


def has_store(folder: Path) -> bool:
    return os.path.isfile(folder / FOLDER / "manifest.json")


def folders_under(path: Path) -> Iterator[Path]:
    for folder, children, _ in os.walk(path):
        yield Path(folder)
        children[:] = sorted(
            name for name in children if name[0] != "." and not is_environment(Path(folder, name))
        )


def stores_around(path: Path) -> Iterator[Store]:
    """Every store that may hold files of `path`: above it, in it, and below it."""
    return map(Store, filter(has_store, (*reversed(path.parents), *folders_under(path))))


def apply_changes(paths: Sequence[Path], changes: Sequence[Change]) -> None:
    """Write all of the changes or none of them."""
    stores = {store.root: store for path in paths for store in stores_around(path)}
    roots = sorted(path if path.is_dir() else path.parent for path in paths)
    groups: dict[Path, list[Change]] = {}
    for change in changes:
        # One file's revisions stay in one store, whichever PATH later runs are given.
        known = [
            root
            for root, store in stores.items()
            if change.path.is_relative_to(root)
            and change.path.relative_to(root).as_posix() in store.files
        ]
        root = next(r for r in (*known, *roots) if change.path.is_relative_to(r))
        groups.setdefault(root, []).append(change)
    used = [stores.get(root) or Store(root) for root in groups]
    try:
        for store in used:
            store.begin(groups[store.root])
        for change in changes:
            if change.path.read_bytes() != change.before:
                raise MigrateError(f"{change.path} was edited during the run. Run migrate again.")
            if change.after != change.before:
                write_atomically(change.path, change.after)
    except BaseException:
        for store in used:
            with contextlib.suppress(OSError):
                store.roll_back()
        raise
    for store in used:
        store.finish()
