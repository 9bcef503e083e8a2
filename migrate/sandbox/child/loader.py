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
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from migrate.sandbox.child import scripts
from migrate.sandbox.child.errors import CannotCheck, TrainingBlocked, describe_error

_LAUNCH_POINTS = [
    ("ray", "init"),
    ("ray.tune", "run"),
    ("ray.tune.tune", "run"),
    ("ray.tune", "run_experiments"),
    ("ray.tune", "Tuner"),
]


@dataclass(frozen=True)
class Failure:
    """A top-level statement that raised. The rest of its module's definitions still ran."""

    file: str
    error: str
    #: The error without its line number, which a port moves.
    signature: str
    missing_package: str | None


def file_of(cls: type) -> str:
    return os.path.realpath(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")


class Loader:
    """`sources` maps the real path of each project file to the file to read in its place."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources
        #: Called with each file before it runs.
        self.prepare: Callable[[ast.Module], None] = lambda tree: None
        self.failures: list[Failure] = []
        self.scripts: list[str] = []
        self.folders = sorted({os.path.dirname(path) for path in sources})

    @contextlib.contextmanager
    def active(self, search_paths: list[str]) -> Iterator[None]:
        def block(*args: object, **kwargs: object) -> None:
            raise TrainingBlocked("verify does not start Ray")

        with contextlib.ExitStack() as stack:
            for module, name in _LAUNCH_POINTS:
                with contextlib.suppress(ImportError, AttributeError):
                    owner = importlib.import_module(module)
                    stack.enter_context(mock.patch.object(owner, name, block))
            stack.enter_context(mock.patch.object(sys, "path", [*search_paths, *sys.path]))
            stack.enter_context(mock.patch.object(sys, "meta_path", [self, *sys.meta_path]))
            yield

    def load(self, module: str, qualname: str) -> Any:
        found: Any = importlib.import_module(module)
        for part in qualname.split("."):
            if not hasattr(found, part):
                cause = self.failures[0].error if self.failures else "it is defined conditionally"
                raise CannotCheck(f"importing {module} does not define {qualname}: {cause}")
            found = getattr(found, part)
        return found

    def class_nodes(self, cls: type) -> Iterator[ast.ClassDef]:
        """The syntax trees of `cls` and of those of its ancestors that the project defines."""
        for base in cls.__mro__:
            file = file_of(base)
            for node in ast.walk(self.parse(file)) if file in self.sources else ():
                if isinstance(node, ast.ClassDef) and node.name == base.__name__:
                    yield node

    def parse(self, file: str) -> ast.Module:
        return ast.parse(Path(self.sources[file]).read_bytes(), file)

    def explain(self, error: BaseException) -> str:
        text = describe_error(error, self.folders)
        if self.failures and isinstance(error, (NameError, ImportError)):
            return f"{text}, after {self.failures[0].error}"
        return text

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> Any:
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

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = os.path.realpath(module.__file__ or "")
        tree = self.parse(file)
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
                    alone = ast.ImportFrom(statement.module, [alias], statement.level)
                    run(ast.copy_location(alone, statement))
            elif not (is_script and isinstance(statement, (ast.Assign, ast.Expr))):
                self._note(file, error)
        if is_script:
            self.scripts.append(file)

    def _note(self, file: str, error: BaseException) -> None:
        package = (getattr(error, "name", None) or "").partition(".")[0]
        missing = isinstance(error, ModuleNotFoundError) and package not in sys.modules
        signature = f"{os.path.basename(file)} {type(error).__name__} {error}"
        text = describe_error(error, self.folders)
        self.failures.append(Failure(file, text, signature, package if missing else None))
