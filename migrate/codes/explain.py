"""The text about a code, as `migrate explain` prints it and docs/codes.md shows it."""

from __future__ import annotations

from migrate.codes.rules import Level, Rule

_LEVELS = {Level.REWRITE: "done for you", Level.MANUAL: "needs you", Level.NOTE: "a note"}


def explanation(rule: Rule) -> str:
    """Markdown that also reads well in a terminal."""
    parts = [f"{rule.code}: {rule.title} ({_LEVELS[rule.level]})", rule.why]
    if rule.fix:
        parts.append(f"What to do: {rule.fix}")
    parts += [
        f"Before:\n\n```python\n{rule.before}\n```",
        f"After:\n\n```python\n{rule.after}\n```",
    ]
    if rule.recipe:
        parts.append(f"The repository has a recipe that runs: {rule.recipe_page}")
    return "\n\n".join(parts)
