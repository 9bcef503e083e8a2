"""A hook for MkDocs, which gives each example that the docs link to a page on the site."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

_ROOT = Path(__file__).parents[1]
_LINK = re.compile(r"\]\(((?:\.\./)*)\.\./(examples/[\w/]+)(\.py)?\)")


def _listing(path: Path) -> str:
    name = path.relative_to(_ROOT).as_posix()
    if path.is_file():
        return f"# `{name}`\n\n```python\n{path.read_text('utf-8')}```\n"
    return f"# `{name}`\n\n" + "\n".join("#" + _listing(x) for x in sorted(path.rglob("*.py")))


def on_files(files: Files, config: MkDocsConfig) -> Files:
    texts = [page.content_string for page in files.documentation_pages()]
    for name, suffix in {link.group(2, 3) for text in texts for link in _LINK.finditer(text)}:
        content = _listing(_ROOT / (name + (suffix or "")))
        files.append(
            File.generated(
                config, f"{name}.md", content=content, inclusion=InclusionLevel.NOT_IN_NAV
            )
        )
    return files


def on_page_markdown(markdown: str, **context: object) -> str:
    return _LINK.sub(r"](\1\2.md)", markdown)
