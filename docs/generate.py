"""Rewrites the generated parts of the docs from the code and the tables that they describe.

Usage: python docs/generate.py

A part lies between `<!-- generated: NAME ARGUMENTS -->` and `<!-- end -->`. NAME is a function in
generator/parts.py.
"""

import re
from pathlib import Path

from generator import parts

_PART = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def refreshed(text: str) -> str:
    def fill(match: re.Match[str]) -> str:
        name, *arguments = match[2].split()
        return f"{match[1]}{getattr(parts, name)(*arguments)}\n{match[3]}"

    return _PART.sub(fill, text)


if __name__ == "__main__":
    for page in sorted(Path(__file__).parent.rglob("*.md")):
        old = page.read_text("utf-8")
        if (new := refreshed(old)) != old:
            page.write_text(new, "utf-8")
            print(f"wrote {page.name}")
