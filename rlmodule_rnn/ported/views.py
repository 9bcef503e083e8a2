"""The `input_dict` of a legacy `forward`, and the views of earlier steps in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.policy.sample_batch import SampleBatch
from torch import Tensor

from rlmodule_rnn._util.nests import Nest, map_leaves
from rlmodule_rnn._util.spaces import NESTED, leaf_spaces, leaf_values, nest_values
from rlmodule_rnn.modules.history import HistoryLength, Window, keyed

#: The other arguments of a legacy `forward`.
State = list[Tensor]
SeqLens = Tensor | None


@dataclass
class ViewRequirement:
    """Asks for `data_col` at `shift`: an int, a list, or an inclusive "from:to[:step]"."""

    data_col: str | None = None
    space: Any = None
    shift: int | str | list[int] = 0
    index: int | None = None
    batch_repeat_value: int = 1
    used_for_compute_actions: bool = True
    used_for_training: bool = True
    #: `SampleBatch.get_single_step_input_dict` asks for it.
    shift_from = None

    def __post_init__(self) -> None:
        if self.space is None:
            self.space = spaces.Box(-np.inf, np.inf, ())

    @property
    def shift_arr(self) -> np.ndarray:
        if isinstance(self.shift, str):
            first, last, step = (*map(int, self.shift.split(":")), 1)[:3]
            return np.arange(first, last + 1, step)
        return np.atleast_1d(self.shift)


@dataclass(frozen=True)
class View:
    """Earlier observations, actions or rewards, at the given distances from now."""

    column: str
    shifts: tuple[int, ...]


PRESENT = View("obs", (0,))
#: Every legacy model could read these without asking.
DEFAULT_VIEWS = {"prev_actions": View("actions", (-1,)), "prev_rewards": View("rewards", (-1,))}


def declared_views(requirements: Mapping[str, Any]) -> dict[str, View]:
    """The requirements that look into the past, which are all that a rollout can have."""
    views = {}
    for name, requirement in requirements.items():
        view = View(requirement.data_col or name, tuple(requirement.shift_arr.tolist()))
        latest = {"obs": 0, "actions": -1, "rewards": -1}.get(view.column)
        if latest is not None and max(view.shifts) <= latest:
            views[name] = view
    return views


def history_needed(views: Mapping[str, View]) -> HistoryLength:
    reach: dict[str, int] = {}
    for view in views.values():
        reach[view.column] = max(reach.get(view.column, 0), -min(view.shifts))
    return HistoryLength(**reach)


def history_of(window: Window, column: str, space: spaces.Space) -> Any:
    """The observations or actions in a history window, in the structure of their space."""
    return nest_values(space, [window[key] for key in keyed(column, leaf_spaces(space))])


def viewed(view: View, window: Window, obs: Nest, space: spaces.Space) -> Any:
    """What `view` asks for, from windows `[B, T, n, ...]`. `space` is that of its column."""
    if view.column == "obs":
        present = keyed("obs", leaf_values(space, obs)).items()
        window = {k: torch.cat([window[k].to(x.dtype), x[:, :, None]], dim=2) for k, x in present}
    past = window["rewards"] if view.column == "rewards" else history_of(window, view.column, space)
    index = [shift - (view.column == "obs") for shift in view.shifts]
    return map_leaves(lambda x: x[:, :, index if len(index) > 1 else index[0]], past)


def flatten_actions(actions: Nest, space: spaces.Space) -> Nest:
    """Join the leaves of Dict or Tuple actions into one vector, as the old stack stored them."""
    if not isinstance(space, NESTED):
        return actions
    pairs = zip(leaf_spaces(space), leaf_values(space, actions), strict=True)
    return torch.cat([x.reshape(*x.shape[: x.ndim - len(s.shape)], -1) for s, x in pairs], dim=-1)


def missing_column(holder: str, key: str) -> KeyError:
    return KeyError(
        f"{holder} has no {key!r}. A ported model gets the observation, and through "
        "`rlmodule_rnn.configure(config)` the earlier observations, actions and rewards that "
        "`self.view_requirements` declares. Put anything else into the observation."
    )


class InputDict(SampleBatch):
    """A SampleBatch of rows that explains a missing column.

    `is_training` is False, as it was in the forward pass of Ray 2's old stack even in updates.
    """

    def __init__(self, columns: Mapping[str, Any], rows: int, read: set[str]) -> None:
        super().__init__()
        dict.update(self, columns)
        self.count = rows
        self.accessed_keys = read

    def copy(self, shallow: bool = False) -> InputDict:
        return InputDict(self, self.count, self.accessed_keys)

    def __missing__(self, key: str) -> Any:
        raise missing_column("input_dict", key)
