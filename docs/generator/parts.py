"""One function for each generated part of a page."""

import ast
import json
import textwrap
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from generator import samples
from migrate.codes import RULES
from migrate.scripts.checks import api
from migrate.source import moves
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.results import is_gone_result, is_reported_by_adapter, new_result_key
from rlmodule_rnn.algorithms import REMOVED

ROOT = Path(__file__).parents[2]

_BANDS = {
    "M0": "Rewrites",
    "M1": "Classes that are not ported",
    "M2": "Work left in a ported class",
    "M3": "Notes on a ported class",
    "M4": "Files",
    "M5": "Configs and scripts",
    "D1": "Faults that the doctor finds",
    "D2": "The doctor's notes",
}


def _table(heads: tuple[str, ...], rows: Iterable[Iterable[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def codes() -> str:
    sections = []
    for band, title in _BANDS.items():
        sections.append(f"## {title}")
        for rule in (RULES[code] for code in sorted(RULES) if code.startswith(band)):
            text = f'### <a id="{rule.code.lower()}"></a>{rule.explanation}'
            if page := rule.recipe_page:
                text = text.replace(page, f"[{page}]({page.removeprefix('docs/')})")
            sections.append(text)
    return "\n\n".join(sections)


def source(file: str, *names: str) -> str:
    """Definitions from an example. `Class.method` shows one method under its class's first line."""
    text = (ROOT / "examples" / file).read_text("utf-8")
    lines, shown, owners = text.splitlines(), [], set()

    def find(parent: ast.AST, name: str) -> ast.stmt:
        return next(n for n in ast.iter_child_nodes(parent) if getattr(n, "name", "") == name)

    for name in names:
        owner, _, method = name.partition(".")
        node, header = find(ast.parse(text), owner), []
        if method:
            header = [] if owner in owners else [lines[node.lineno - 1]]
            node = find(node, method)
            owners.add(owner)
        gap = [""] * (1 if method and not header else 2)
        shown += [*gap, *header, *lines[node.lineno - 1 : node.end_lineno]]
    return "\n".join(["```python", *shown[2:], "```"])


def renamed_settings() -> str:
    pairs = sorted((new, old) for old, new in (known.RENAMED | known.SCHEDULES).items())
    rows = [
        (_listed(old for _, old in group), f"`{new}`", f"`{known.HOMES[new]}`")
        for new, group in groupby(pairs, key=lambda pair: pair[0])
    ]
    return _table(("Old", "New", "Builder method"), sorted(rows))


def unsupported_settings() -> str:
    def rows() -> Iterable[tuple[str, str, str]]:
        for key, row in known.UNSUPPORTED.items():
            only = f" ({', '.join(row.only)})" if row.only else ""
            values = (json.dumps(value) for value in row.harmless)
            harmless = _listed({"true": "True", "false": "False"}.get(x, x) for x in values)
            converted = ", ".join(row.translated)
            advice = f"Converted under {converted}. Otherwise: " * bool(converted) + row.advice
            if row.adapted:
                advice = f"An upgraded algorithm applies it. Otherwise: {advice}"
            if ignoring := ", ".join(row.ignored_by):
                advice = f"Dropped under {ignoring}, which never read it. Otherwise: {advice}"
            yield f"`{key}`{only}", harmless, advice

    return _table(("Old", "Harmless values", "What to do"), rows())


def old_defaults() -> str:
    rows = (
        (
            ", ".join(row["algorithms"]),
            "Before {}.{}".format(*row["before"]) if "before" in row else "Any",
            f"`{key}={row['value']}`",
            row["why"],
        )
        for key, setting in known.SETTINGS.items()
        for row in setting.old_defaults
    )
    return _table(("Algorithm", "Ray", "Setting", "On the old stack"), sorted(rows))


def obsolete_settings() -> str:
    return _paragraph(_listed(sorted(known.OBSOLETE)) + ".")


def removed_algorithms() -> str:
    groups = groupby(REMOVED, key=REMOVED.get)
    return _table(("Removed", "Nearest"), ((", ".join(old), new) for new, old in groups))


def result_keys() -> str:
    rows = ((f"`{old}`", f"`{new_result_key(old)}`") for old in samples.RESULTS)
    return _table(("Old", "New"), rows)


def gone_result_keys(kind: str) -> str:
    gone = filter(is_gone_result, samples.RESULTS_GONE)
    keys = (key for key in gone if is_reported_by_adapter(key) == (kind == "adapted"))
    return _paragraph(_listed(keys) + ".")


def hooks() -> str:
    rows = ((f"`{hook}`", _listed(sorted(passed))) for hook, passed in api.HOOKS.items())
    return _table(("Hook", "Keywords that it gets now"), rows)


_ON_POLICY = "under PPO, APPO, IMPALA and PG"


def dead_hooks() -> str:
    rows = (
        (
            f"`{hook}`",
            "yes" if hook in api.ONLY_ADAPTED else _ON_POLICY,
            place[0].upper() + place[1:],
        )
        for hook, place in (known.HOOKS_NEVER_CALLED | api.ONLY_ADAPTED).items()
    )
    heads = "Not called by RLlib", "Called by an upgraded algorithm", "Where its code belongs"
    return _table(heads, rows)


def moved_imports() -> str:
    rows = ((f"`ray.{old}`", f"`{moves.moved_to(f'ray.{old}')}`") for old in samples.IMPORTS)
    return _table(("Old", "New"), rows)


def numpy_names() -> str:
    pairs = sorted((new, old) for old, new in moves.NUMPY_REMOVALS.items())
    rows = [
        (_listed(f"np.{old}" for _, old in group), f"`{'np' * new.startswith('.')}{new}`")
        for new, group in groupby(pairs, key=lambda pair: pair[0])
    ]
    return _table(("Old", "New"), rows)
