"""Running normalisation of observations, kept in step across env runners."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2

from rlmodule_rnn._util.finite import refuse_not_finite
from rlmodule_rnn._util.spaces import leaf_values, nest_values
from rlmodule_rnn.connectors.history import module_of

#: In a rollout batch whose observations went through the filter.
NORMALIZED = "rlmodule_rnn_normalized"

#: How many standard deviations the library's modules see at most.
CLIP = 10.0

_FORMAT = 1
_EPSILON = 1e-6
#: Ends the name of a part that greedy rollouts gathered.
_GREEDY = "-greedy"


@dataclass(frozen=True)
class Moments:
    count: int = 0
    mean: Any = 0.0
    #: The sum of squared deviations from the mean.
    spread: Any = 0.0

    def __add__(self, other: Moments) -> Moments:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        spread = self.spread + other.spread + gap**2 * self.count * share
        return Moments(count, self.mean + gap * share, spread)

    @property
    def scale(self) -> Any:
        return np.sqrt(self.spread / max(self.count - 1, 1)) + _EPSILON

    def standardise(self, x: np.ndarray) -> np.ndarray:
        return (x - self.mean) / self.scale


def statistics_name(module_id: Any, leaf: int | None = None) -> str:
    """`module_id` is None where there is one agent, and `leaf` for the flat observation."""
    return str(module_id) if leaf is None else f"{module_id}/{leaf}"


def state_holding(totals: dict[str, Moments]) -> dict[str, Any]:
    """The state of a filter that has seen just this."""
    parts = {name: {"earlier": vars(moments)} for name, moments in totals.items()}
    return {"format": _FORMAT, "statistics": parts}


class RunningFilter(ConnectorV2):
    """Keeps statistics by name, each split by the runner that saw the data.

    A runner's own part only grows, so merging keeps the larger of two, and a state that is
    merged twice counts once.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._runner = uuid.uuid4().hex
        self._parts: dict[str, dict[str, Moments]] = {}
        self.totals: dict[str, Moments] = {}

    def standardise(self, name: str, value: Any, explore: bool | None = None) -> np.ndarray:
        """Count `value` in, and rescale it.

        Greedy rollouts leave alone what exploring ones have gathered, so that an evaluation
        measures the policy that would be deployed.
        """
        x = np.asarray(value, np.float64)
        parts, is_greedy = self._parts.setdefault(name, {}), explore is False
        if not is_greedy or all(runner.endswith(_GREEDY) for runner in parts):
            one, runner = Moments(1, x), self._runner + _GREEDY * is_greedy
            parts[runner] = parts.get(runner, Moments()) + one
            self.totals[name] = self.totals.get(name, Moments()) + one
        return self.totals[name].standardise(x)

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        parts = {name: {r: vars(m) for r, m in own.items()} for name, own in self._parts.items()}
        return {"format": _FORMAT, "statistics": parts}

    def set_state(self, state: dict[str, Any]) -> None:
        self._load([state])

    def merge_states(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        self._load([self.get_state(), *states])
        return self.get_state()

    def _load(self, states: Iterable[dict[str, Any]]) -> None:
        parts: dict[str, dict[str, Moments]] = {}
        for state in filter(None, states):
            if state["format"] > _FORMAT:
                raise ValueError(
                    "These filter statistics are from a newer rlmodule-rnn. Upgrade it."
                )
            for name, by_runner in state["statistics"].items():
                known = parts.setdefault(name, {})
                for runner, moments in by_runner.items():
                    if moments["count"] > known.get(runner, Moments()).count:
                        known[runner] = Moments(**moments)
        self._parts = parts
        self.totals = {name: reduce(Moments.__add__, own.values()) for name, own in parts.items()}


def is_normalized(module: Any) -> bool:
    """Whether it is one of the library's modules, with `normalize_observations`."""
    return hasattr(module, "spec_name") and module.options.normalize_observations


class NormalizeObservations(RunningFilter):
    """For the library's modules: rescales Box leaves, but neither masks nor images."""

    def __call__(self, *, rl_module: Any, batch: Any, episodes: Any, **kwargs: Any) -> Any:
        for episode in self.single_agent_episode_iterator(episodes if rl_module else []):
            module = module_of(rl_module, episode)
            if not is_normalized(module):
                continue
            space = module.observation_space
            leaves = leaf_values(space, episode.get_observations(-1))
            scalable, names = module.inputs.scalable, module.inputs.names
            refuse_not_finite((names[i] for i in scalable), (leaves[i] for i in scalable))
            for i in scalable:
                name = statistics_name(episode.module_id, i)
                scaled = self.standardise(name, leaves[i], kwargs.get("explore"))
                leaves[i] = np.asarray(scaled.clip(-CLIP, CLIP), np.float32)
            # In the episode, so that the learner sees what the policy saw.
            episode.set_observations(new_data=nest_values(space, leaves), at_indices=-1)
            self.add_batch_item(batch, NORMALIZED, np.True_, episode)
        return batch
