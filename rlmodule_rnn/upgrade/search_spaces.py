"""Settings whose values may be Tune's search spaces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ray import tune

from rlmodule_rnn._ray import search_choices


def for_each_choice(value: object, name: str, convert: Callable[[Any], Any]) -> Any:
    """`convert(value)`, or for a search space, the same search over the converted values."""
    choices = search_choices(value)
    if choices is None:
        return convert(value)
    if not choices:
        raise ValueError(
            f"`{name}` is sampled by Tune, so it cannot be translated beforehand. List its values "
            "with `tune.choice` or `tune.grid_search`."
        )
    search = tune.grid_search if isinstance(value, dict) else tune.choice
    return search([convert(choice) for choice in choices])
