"""Parses YAML, JSON and TOML."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from migrate.codes.errors import MigrateError
from migrate.files.text import Encoding, line_at, read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class YamlLoader(yaml.SafeLoader):
    """JSON and most people take `1e-4` for a number, which YAML 1.1 does not."""


YamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)

#: As indentation or after a key, where pasting from a web page leaves one.
_NO_BREAK_SPACE = re.compile(r"^ *(?:[\w-]+:)?\xa0", re.MULTILINE)
_PARSERS: dict[str, Callable[[str], Any]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    ".yaml": lambda text: yaml.load(text, YamlLoader),
    ".yml": lambda text: yaml.load(text, YamlLoader),
}


def yaml_problem(error: Exception, text: str) -> tuple[int, str]:
    """The line and the cause."""
    if isinstance(error, yaml.reader.ReaderError):
        return line_at(text, error.position), f"it has the control character {error.character:#04x}"
    mark, cause = getattr(error, "problem_mark", None), str(getattr(error, "problem", error))
    index = mark.index if mark else 0
    if text[index : index + 1] == "\t":
        cause = "YAML takes no tab here; use spaces"
    elif spaces := list(_NO_BREAK_SPACE.finditer(text, 0, index + 1)):
        if line_at(text, index) - line_at(text, spaces[-1].start()) <= 1:
            index, cause = spaces[-1].start(), "it has a no-break space; use an ordinary one"
    return line_at(text, index), cause


def read_mapping(path: Path) -> dict[str, Any]:
    return _checked(str(path), *_parsed(path))


def read_tool_table(pyproject: Path) -> dict[str, Any] | None:
    """`[tool.migrate]`, if the file has it."""
    encoding, content = _parsed(pyproject)
    tools = content.get("tool")
    if not isinstance(tools, dict) or "migrate" not in tools:
        return None
    return _checked(f"[tool.migrate] in {pyproject}", encoding, tools["migrate"])


def _parsed(path: Path) -> tuple[Encoding, Any]:
    if (parse := _PARSERS.get(path.suffix.lower())) is None:
        raise MigrateError(f"{path}: the config must be a .json, .yaml or .toml file.")
    try:
        encoding, text = read_text(path)
        return encoding, parse(text)
    except yaml.YAMLError as error:
        line, cause = yaml_problem(error, text)
        raise MigrateError(f"{path} cannot be read: line {line}: {cause}") from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        kind = path.suffix[1:].upper()
        raise MigrateError(f"{path} cannot be read as {kind}: {error}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise MigrateError(f"{path} cannot be read: {error}") from None


def _checked(place: str, encoding: Encoding, content: object) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise MigrateError(f"{place} must hold a mapping of names to settings.")
    if encoding.is_guessed and (word := re.search(r"\w*[^\0-\x7f]+\w*", repr(content))):
        raise MigrateError(
            f"{place} is not UTF-8, so {word[0]!r} may be misread. Save the file as UTF-8."
        )
    return content
