"""Keeps what a port holds outside `state_dict` alike in the copies that learn and that act.

On one worker the old stack had a single model. Two kinds of value now travel with the weights:
those that the constructor draws at random, and those that training has changed. What follows from
the config does not, so that a checkpoint or another policy's weights leave it alone.
"""

from __future__ import annotations

import random
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.ported.adapter.attributes import (
    ARRAYS,
    Place,
    as_array,
    fingerprint,
    is_plain,
    name_of,
    set_value,
    unregistered_values,
    value_at,
)
from rlmodule_rnn.ported.adapter.probe import disturbed_copy, private_randomness

#: A key in `get_state` is `unregistered/<format>/<kind>/<name>`.
_PREFIX, _FORMAT = "unregistered/", "1"
_MAKERS: dict[str, Callable[[Any], Any]] = {
    "tensor": lambda x: torch.from_numpy(as_array(x).copy()),
    "array": lambda x: as_array(x).copy(),
    "number": lambda x: as_array(x).item(),
}


def registered_part(state: Mapping[str, Any]) -> dict[str, Any]:
    """What `state_dict` has of a module's state."""
    return {key: value for key, value in state.items() if not key.startswith(_PREFIX)}


def draws_so_far() -> object:
    """Changes when a global generator other than torch's is used."""
    _, words, position, *_ = np.random.get_state()
    return random.getstate(), bytes(words), position  # type: ignore[arg-type]


class Changes:
    """What happens to a model's unregistered values from now on."""

    def __init__(self, model: BaseModule) -> None:
        self._model, self._before = model, self._marks(model)

    @staticmethod
    def _marks(model: BaseModule) -> dict[Place, tuple[Any, Any]]:
        def mark(x: object) -> object:
            # On a step of zeros, a new or edited tensor may well hold the old numbers.
            edits = x._version if isinstance(x, Tensor) and not x.is_inference() else 0
            return fingerprint(x), isinstance(x, ARRAYS) and id(x), edits

        # Holding a value keeps its id from being used again.
        return {place: (x, mark(x)) for place, x in unregistered_values(model).items()}

    def places(self) -> set[Place]:
        before = {place: mark for place, (_, mark) in self._before.items()}
        now = self._marks(self._model)
        return {place for place, (_, mark) in now.items() if before.get(place) != mark}


class Unregistered:
    def __init__(self, model: BaseModule, of_rollouts: Collection[Place] | None) -> None:
        """`of_rollouts` is what a rollout step writes, or None if that is not known."""
        #: Each value as it was built, or last received. Caches are left out.
        self._known = {
            place: fingerprint(value)
            for place, value in unregistered_values(model).items()
            if (value is not None if of_rollouts is None else place not in of_rollouts)
        }
        self._shared: set[Place] = set()
        #: The names of those that the constructor draws.
        self.drawn: list[str] = []
        #: Of those that rollouts change and outputs depend on. Each copy has its own.
        self.drifting: list[str] = []

    def find_draws(self, model: BaseModule, build: Callable[[], BaseModule], drew: bool) -> None:
        """By building the model again, unless it has nothing that could have been drawn."""
        if not (drew or any(isinstance(value_at(model, place), ARRAYS) for place in self._known)):
            return
        with private_randomness(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                other: BaseModule | None = build()
            except Exception:
                other = None  # Then any array may be random.
        for place, mark in self._known.items():
            is_array = isinstance(value_at(model, place), ARRAYS)
            if is_array if other is None else fingerprint(value_at(other, place)) != mark:
                self._shared.add(place)
                self.drawn.append(name_of(place))
        is_shared = torch.distributed.is_available() and torch.distributed.is_initialized()
        if self.drawn and is_shared and torch.distributed.get_world_size() > 1:
            warnings.warn(
                f"Each learner draws its own {_listed(model, self.drawn)}. Use `register_buffer` "
                "or `nn.ModuleList`, so that they share one.",
                stacklevel=2,
            )

    def find_drift(
        self, model: BaseModule, of_rollouts: Collection[Place], step: Callable[[Any], list[Tensor]]
    ) -> None:
        """A cache is written before it is read, so spoiling it changes nothing."""

        def outputs(place: Place, filler: float | None) -> list[object]:
            with private_randomness(), torch.no_grad(), suppress(Exception):
                trial = disturbed_copy(model, torch.Generator().manual_seed(0))
                if filler is not None:
                    set_value(trial, place, value_at(trial, place) * 0 + filler)
                return list(map(fingerprint, step(trial)))
            return []

        suspects = [place for place in of_rollouts if is_plain(value_at(model, place))]
        expected = outputs((), None) if suspects else []
        for place in suspects if expected and expected == outputs((), None) else ():
            if any(outputs(place, filler) not in (expected, []) for filler in (0.5, 10**6)):
                self.drifting.append(name_of(place))
        if self.drifting:
            warnings.warn(self.drift_message(model), stacklevel=2)

    def drift_message(self, model: BaseModule) -> str:
        return (
            f"Rollouts change {_listed(model, self.drifting)}, which its outputs depend on. The "
            "copies that act and the one that learns will each have their own. Change it only "
            "`if self.training`, or make it part of the recurrent state."
        )

    def get_state(self, model: BaseModule) -> dict[str, np.ndarray]:
        state = {}
        for place, mark in self._known.items():
            value = value_at(model, place)
            # What has a gradient is a result of the last pass, kept for a loss or a log.
            if not is_plain(value) or getattr(value, "grad_fn", None) is not None:
                continue
            if place in self._shared or fingerprint(value) != mark:
                self._shared.add(place)  # Also once it has come back to its first value.
                kind = "array" if isinstance(value, np.ndarray) else "number"
                kind = "tensor" if isinstance(value, Tensor) else kind
                state[f"{_PREFIX}{_FORMAT}/{kind}/{name_of(place)}"] = as_array(value).copy()
        return state

    def set_state(self, model: BaseModule, state: Mapping[str, Any]) -> None:
        """What `state` lacks stays as it is, as it did when the old stack loaded weights."""
        keys = [key for key in state if key.startswith(_PREFIX)]
        places = {name_of(place): place for place in self._known} if keys else {}
        for key in keys:
            _, version, kind, name = key.split("/", 3)
            if version != _FORMAT:
                raise ValueError("These weights are from a newer rlmodule-rnn. Upgrade it.")
            if (place := places.get(name)) is None:
                continue
            # What an acting copy changes by itself, such as a count of its steps, is its own.
            if model.inference_only and fingerprint(value_at(model, place)) != self._known[place]:
                continue
            set_value(model, place, _MAKERS[kind](state[key]))
            self._known[place] = fingerprint(value_at(model, place))
            self._shared.add(place)


def _listed(model: BaseModule, names: list[str]) -> str:
    return ", ".join(f"{type(model).__name__}.{name}" for name in sorted(names)[:4])
