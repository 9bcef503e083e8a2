"""State that a model takes as a window of earlier steps, and returns one step at a time."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmodule_rnn.modules.base import BaseModule, Batch
from rlmodule_rnn.ported.views import SeqLens, State


def state_views(requirements: Mapping[str, Any]) -> dict[int, Any]:
    """The requirements for `state_in_N`, by N."""
    views = {}
    for name, view in requirements.items():
        if not (view.data_col or "").startswith("state_out"):
            continue
        shifts, number = view.shift_arr.tolist(), re.fullmatch(r"state_in_(\d+)", name)
        if number and shifts == list(range(-len(shifts), 0)):
            views[int(number[1])] = view
        elif shifts != [-1]:
            raise ValueError(
                f"The view requirement {name!r} asks for the state at the steps {shifts}. A port "
                'supplies only the latest ones, as `state_in_N` with a shift such as "-5:-1". Ask '
                "for such a window, and pick your steps from it."
            )
    return views


class StateWindows:
    """Takes over a model's `forward`, so that the window itself is the state that RLlib keeps."""

    def __init__(self, model: BaseModule, views: Mapping[int, Any]) -> None:
        self.model = model
        self.is_window = {i: len(view.shift_arr) > 1 for i, view in views.items()}
        own = model.initial_state_list()
        self.initial = [*own, *[None] * (max(views) + 1 - len(own))]
        for i, view in views.items():
            first = torch.as_tensor(self.initial[i]) if i < len(own) else None
            if first is None or first.shape != np.shape(view.space):
                first = torch.zeros(np.shape(view.space))
            self.initial[i] = (
                torch.stack([first] * len(view.shift_arr)) if self.is_window[i] else first
            )
        model.forward, model.initial_state_list = self.forward, self.initial.copy

    @classmethod
    def add_if_needed(cls, model: BaseModule) -> None:
        views = state_views(model.view_requirements)
        has_windows = any(len(view.shift_arr) > 1 for view in views.values())
        if has_windows and model._has_direct_forward:
            raise ValueError(
                f"{type(model).__name__} asks for a window of earlier states, which only `forward` "
                "gets. In `_forward`, keep the window in the state: add each new step to it and "
                "drop the oldest."
            )
        if has_windows or (
            views and not model._has_direct_forward and not model.initial_state_list()
        ):
            cls(model, views)

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        before = list(state)
        logits, new = type(self.model).forward(self.model, input_dict, state, seq_lens)
        pairs = enumerate(zip(before, new, strict=True))
        return logits, [_advanced(old, x) if self.is_window.get(i) else x for i, (old, x) in pairs]


def _advanced(window: Tensor, steps: Tensor) -> Tensor:
    steps = steps.reshape(len(window), -1, *window.shape[2:])
    return torch.cat([window, steps], dim=1)[:, steps.shape[1] :]
