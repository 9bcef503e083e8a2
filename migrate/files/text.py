"""Bytes as people's editors save them, to text and back to the same bytes."""

from __future__ import annotations

import codecs
import json
from dataclasses import dataclass, replace

#: UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


@dataclass(frozen=True)
class Encoding:
    codec: str
    mark: bytes = b""
    #: A bare carriage return, if that ends every line. The text has a line feed in its place.
    newline: str = "\n"

    @property
    def is_wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    @property
    def is_guessed(self) -> bool:
        """If so, only the ASCII characters are certain."""
        return not self.codec.startswith("utf")

    def encode(self, text: str) -> bytes:
        return self.mark + text.replace("\n", self.newline).encode(self.codec)

    def decode(self, data: bytes) -> str:
        return data.removeprefix(self.mark).decode(self.codec).replace(self.newline, "\n")

    def read(self, data: bytes) -> tuple[Encoding, str]:
        """Itself with the line ends of `data`, and the text."""
        text = self.decode(data)
        if "\n" in text or "\r" not in text:
            return self, text
        return replace(self, newline="\r"), text.replace("\r", "\n")


def declared_encoding(data: bytes) -> Encoding:
    """By the byte order mark or the places of zero bytes, as JSON and YAML define it."""
    marked = (Encoding(codec, mark) for mark, codec in _MARKS.items() if data.startswith(mark))
    return next(marked, None) or Encoding(json.detect_encoding(data))


def decode(data: bytes) -> tuple[Encoding, str]:
    """The text has no byte order mark. Raises UnicodeDecodeError for broken UTF-16 or UTF-32."""
    declared = declared_encoding(data)
    for encoding in (declared, Encoding("cp1252", declared.mark)):
        try:
            return encoding.read(data)
        except UnicodeDecodeError:
            if encoding.is_wide:
                raise
    # It has a printable character for each byte that is not ASCII, which Latin-1 has not.
    return Encoding("cp437", declared.mark).read(data)


def line_at(text: str, index: int) -> int:
    return text.count("\n", 0, index) + 1
