"""Bytes as people's editors save them, to text and back to the same bytes."""

from __future__ import annotations

import json
import logging
import tokenize
from dataclasses import dataclass
from pathlib import Path

from bs4 import UnicodeDammit

from migrate.codes.errors import MigrateError

# It warns of lost characters in every empty file. With cp437 to end on, it never loses one.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Encoding:
    codec: str
    mark: bytes = b""
    #: A bare carriage return, if that ends every line. The text has a line feed in its place.
    newline: str = "\n"

    @property
    def is_guessed(self) -> bool:
        """If so, only the ASCII characters are certain."""
        return not self.codec.startswith("utf")

    def encode(self, text: str) -> bytes:
        return self.mark + text.replace("\n", self.newline).encode(self.codec)

    def decode(self, data: bytes) -> str:
        return data.removeprefix(self.mark).decode(self.codec).replace(self.newline, "\n")


def decode(data: bytes) -> tuple[Encoding, str]:
    """The text has no byte order mark. Raises UnicodeDecodeError for broken UTF-16 or UTF-32."""
    # Not a statistical detector: those misread the few accents of a short config file.
    standard = json.detect_encoding(data)
    found = UnicodeDammit(data, user_encodings=[standard, "cp1252", "cp437"])
    if not standard.startswith("utf-8"):
        data.decode(standard)  # A damaged file is an error, and not text in a code page.
    mark = data[: len(data) - len(found.detector.markup)]
    return _with_line_ends(data, found.original_encoding or standard, mark)


def decode_python(data: bytes) -> tuple[Encoding, str]:
    """By Python's own rule. Raises SyntaxError or UnicodeDecodeError where Python would fail."""
    if b"\0" in data and (name := json.detect_encoding(data)[:6].upper()) in ("UTF-16", "UTF-32"):
        raise SyntaxError(f"it is {name}, which Python cannot run; save it as UTF-8")
    # Python takes any bytes around a `# coding:` line, and `tokenize` only UTF-8.
    lines = (line.decode("utf-8", "replace").encode() for line in data.splitlines(keepends=True))
    codec, _ = tokenize.detect_encoding(lines.__next__)
    return _with_line_ends(data, codec.removesuffix("-sig"), "".encode(codec))


def _with_line_ends(data: bytes, codec: str, mark: bytes) -> tuple[Encoding, str]:
    text = Encoding(codec, mark).decode(data)
    newline = "\r" if "\r" in text and "\n" not in text else "\n"
    return Encoding(codec, mark, newline), text.replace(newline, "\n")


def read_text(path: Path) -> tuple[Encoding, str]:
    """For a file without which the command cannot go on."""
    try:
        return decode(path.read_bytes())
    except UnicodeDecodeError as error:
        raise MigrateError(f"{path} is not valid {error.encoding}. Save it as UTF-8.") from None


def line_at(text: str, index: int) -> int:
    return text.count("\n", 0, index) + 1
