"""Imports the user's modules: from substitute files, and without starting any training."""

from __future__ import annotations
import __future__

import ast
import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from migrate.verify import scripts
from migrate.verify.child import CannotCheck, describe_error

_LAUNCH_POINTS = [
    ("ray", "init"),
    ("ray.tune", "run"),
    ("ray.tune.tune", "run"),
    ("ray.tune", "run_experiments"),
    ("ray.tune", "Tuner"),
]


class TrainingBlocked(BaseException):
    """Not an Exception, so that the script's own handlers let it pass."""


@dataclass(frozen=True)
class Failure:
    """A top-level statement that raised. The rest of its module's definitions still ran."""

    file: str
    error: str
    #: The error without its line number, which a port moves.
    signature: str
    missing_package: str | None


class Loader:
    """`sources` maps the real path of each project file to the file to read in its place."""

    def __init__(
        self, sources: dict[str, str], prepare: Callable[[ast.Module], None] | None = None
    ) -> None:
        self.sources = sources
        self.prepare = prepare
        self.failures: list[Failure] = []
        self.scripts: list[str] = []
        self.folders = sorted({os.path.dirname(path) for path in sources})

    @contextlib.contextmanager
    def active(self, search_paths: list[str]) -> Iterator[Loader]:
        def block(*args: Any, **kwargs: Any) -> None:
            raise TrainingBlocked("verify does not start Ray")

        with contextlib.ExitStack() as stack:
            for module, name in _LAUNCH_POINTS:
                with contextlib.suppress(ImportError, AttributeError):
                    stack.enter_context(
                        mock.patch.object(importlib.import_module(module), name, block)
                    )
            stack.enter_context(mock.patch.object(sys, "path", [*search_paths, *sys.path]))
            stack.enter_context(mock.patch.object(sys, "meta_path", [self, *sys.meta_path]))
            yield self

    def load(self, module: str, qualname: str) -> Any:
        found: Any = importlib.import_module(module)
        for part in qualname.split("."):
            if not hasattr(found, part):
                cause = self.failures[0].error if self.failures else "it is defined conditionally"
                raise CannotCheck(f"importing {module} does not define {qualname}: {cause}")
            found = getattr(found, part)
        return found

    def explain(self, error: BaseException) -> str:
        text = describe_error(error, self.folders)
        if self.failures and isinstance(error, (NameError, ImportError)):
            return f"{text}, after {self.failures[0].error}"
        return text

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            # A file that exists only on this side.
            places = (
                os.path.join(folder, name.rpartition(".")[2] + ".py") for folder in path or sys.path
            )
            origin = next((place for place in places if place in self.sources), None)
            spec = origin and importlib.util.spec_from_file_location(name, origin)
        if (
            not spec
            or os.path.realpath(spec.origin) not in self.sources
            or name in sys.builtin_module_names
        ):
            return None
        spec.loader = self
        return spec

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = os.path.realpath(module.__file__ or "")
        tree = ast.parse(Path(self.sources[file]).read_bytes(), file)
        if self.prepare:
            self.prepare(tree)
        imports = (s for s in tree.body if isinstance(s, ast.ImportFrom))
        futures = [a.name for s in imports if s.module == "__future__" for a in s.names]
        flags = sum({getattr(__future__, name).compiler_flag for name in futures})

        def run(statement: ast.stmt) -> BaseException | None:
            block = ast.parse("")
            block.body = [statement]
            try:
                exec(compile(block, file, "exec", flags, dont_inherit=True), vars(module))
            except (Exception, SystemExit, TrainingBlocked) as error:
                return error
            return None

        is_script = scripts.is_script(tree) or file.endswith(scripts.NOTEBOOK_SUFFIX)
        only = scripts.definitions(tree) if is_script else None
        for statement in tree.body:
            error = run(statement) if only is None or statement in only else None
            if error is None:
                continue
            # What follows was not written to run after a failure.
            only = only or scripts.definitions(tree)
            if isinstance(error, TrainingBlocked):
                is_script = True
            elif isinstance(statement, ast.ImportFrom):
                self._note(file, error)
                for alias in statement.names:
                    run(
                        ast.copy_location(
                            ast.ImportFrom(statement.module, [alias], statement.level), statement
                        )
                    )
            elif not (is_script and isinstance(statement, (ast.Assign, ast.Expr))):
                self._note(file, error)
        if is_script:
            self.scripts.append(file)

    def _note(self, file: str, error: BaseException) -> None:
        package = (getattr(error, "name", None) or "").partition(".")[0]
        missing = isinstance(error, ModuleNotFoundError) and package not in sys.modules
        signature = f"{os.path.basename(file)} {type(error).__name__} {error}"
        failure = Failure(
            file, describe_error(error, self.folders), signature, package if missing else None
        )
        self.failures.append(failure)
