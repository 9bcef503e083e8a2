"""One Python file: its bytes, its text and its syntax tree."""

from __future__ import annotations

import ast
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from migrate import codes
from migrate.codes import Finding
from migrate.files.notebook import Notebook, parse
from migrate.files.text import Encoding, decode, decode_python
from migrate.source.scopes import Binding, Reference, Scope

MAX_BYTES = 2_000_000
MAX_DEPTH = 150


class UnreadableSource(Exception):
    def __init__(self, path: Path, line: int, code: str, message: str) -> None:
        super().__init__(message)
        self.finding = Finding(path, line, code, message)


@dataclass(eq=False)
class TextFile:
    path: Path
    data: bytes
    encoding: Encoding
    text: str

    def encode(self, text: str) -> bytes:
        return self.encoding.encode(text)


@dataclass(eq=False)
class Source(TextFile):
    tree: ast.Module
    #: For a notebook, whose `text` is its code cells as one script.
    notebook: Notebook | None = None

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.tree, None)

    @cached_property
    def imports(self) -> list[Binding]:
        scopes = (scope for scope in self.scope.walk() if scope.has_imports)
        return [b for s in scopes for group in s.bindings.values() for b in group if b.alias]

    @cached_property
    def references(self) -> list[Reference]:
        return list(self.scope.references())

    @cached_property
    def annotations(self) -> frozenset[ast.AST]:
        """The nodes for which `Any` can stand, which leaves out the `X` of `X[int]`."""
        roots = (vars(n).get("annotation") or vars(n).get("returns") for n in ast.walk(self.tree))
        nodes = [node for root in roots if root for node in ast.walk(root)]
        return frozenset(nodes) - {node.value for node in nodes if isinstance(node, ast.Subscript)}

    def finding(self, node: ast.AST | None, code: str, message: str) -> Finding:
        return Finding(self.path, getattr(node, "lineno", 1), code, message)

    def bindings_of(self, name: str) -> list[Binding]:
        """In every scope."""
        return [binding for scope in self.scope.walk() for binding in scope.bindings.get(name, ())]

    def encode(self, text: str) -> bytes:
        return super().encode(self.notebook.with_script(text) if self.notebook else text)

    def check_depth(self) -> None:
        """libcst recurses for each level, partly in native code that cannot recover."""
        stack: list[tuple[ast.AST, int]] = [(self.tree, 0)]
        while stack:
            node, depth = stack.pop()
            if depth > MAX_DEPTH and hasattr(node, "lineno"):
                message = f"nested more than {MAX_DEPTH} levels deep"
                raise UnreadableSource(self.path, node.lineno, codes.OVER_LIMIT, message)
            # libcst nests a chain of `or` or of adjacent strings, where ast has one flat node.
            extra = len(node.values) if isinstance(node, ast.BoolOp) else 1
            stack += [(child, depth + extra) for child in ast.iter_child_nodes(node)]


def _read_notebook(path: Path, data: bytes) -> Source:
    encoding, text = decode(data)
    if not re.search(r"rllib|rlmodule_rnn|\bray\b|_reward_mean|sgd_", text):
        return Source(path, data, encoding, "", parse(""))
    notebook = Notebook(text)
    return Source(path, data, encoding, notebook.script, parse(notebook.script), notebook)


def read_source(path: Path, data: bytes | None = None) -> Source:
    """Parse `data`, or else the file at `path`."""
    try:
        if path.suffix == ".ipynb":
            return _read_notebook(path, path.read_bytes() if data is None else data)
        if data is None:
            if (size := path.stat().st_size) > MAX_BYTES:
                message = f"{size / 1e6:.1f} MB is over the limit of {MAX_BYTES / 1e6:.0f} MB"
                raise UnreadableSource(path, 1, codes.OVER_LIMIT, message)
            data = path.read_bytes()
        encoding, text = decode_python(data)
        return Source(path, data, encoding, text, parse(text))
    except (RecursionError, MemoryError):
        raise UnreadableSource(path, 1, codes.OVER_LIMIT, "too deeply nested to parse") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        message = f"not valid {error.encoding}; save it as UTF-8"
        message += " or add a `# coding:` line" * (path.suffix == ".py")
        raise UnreadableSource(path, line, codes.UNPARSABLE, message) from None
    except json.JSONDecodeError as error:
        message = f"not valid JSON: {error}"
        raise UnreadableSource(path, 1, codes.UNPARSABLE, message) from None
    except SyntaxError as error:
        raise UnreadableSource(path, error.lineno or 1, codes.UNPARSABLE, error.msg) from None
    except (OSError, ValueError, LookupError) as error:
        raise UnreadableSource(path, 1, codes.UNPARSABLE, str(error)) from None
