"""Notices a mask that the env offers and the module does not get."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from gymnasium import spaces
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.typing import AgentID

from rlmodule_rnn._ray import Episodes
from rlmodule_rnn.connectors.history import module_of
from rlmodule_rnn.layers.masks import find_key
from rlmodule_rnn.modules.recurrent import RecurrentModule


def _layers(env: object) -> Iterator[Any]:
    """A vector env's first env, and each env that it wraps."""
    env = next(iter(getattr(getattr(env, "unwrapped", None), "envs", None) or ()), None)
    for _ in range(100):
        if env is None:
            return
        yield env
        env = vars(env).get("env")


class CheckMasks(ConnectorV2):
    def __init__(self, env: object = None, key: str | None = None) -> None:
        """`key` is the mask key of a single agent's module."""
        self._key = key
        self._spaces = [
            vars(layer).get(name)
            for layer in _layers(env)
            for name in ("observation_space", "_observation_space", "observation_spaces")
        ] + [getattr(layer, "observation_space", None) for layer in _layers(env)]
        self._has_method = any(hasattr(type(layer), "action_masks") for layer in _layers(env))
        self._checked: set[Any] = set()
        super().__init__()

    def recompute_output_observation_space(
        self, input_observation_space: spaces.Space, input_action_space: spaces.Space
    ) -> Any:
        # Now if possible, since RLlib only logs what a remote runner raises while it samples.
        if self._key and input_observation_space is not None:
            if not find_key(input_observation_space, self._key):
                self._refuse_if_offered(self._key, None)
        return input_observation_space

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), {}  # The env must not go into checkpoints.

    def _refuse_if_offered(self, key: str, agent: AgentID) -> None:
        for space in self._spaces:
            if isinstance(space, (dict, spaces.Dict)) and agent in space.keys():  # noqa: SIM118
                space = space[agent]
            if isinstance(space, spaces.Space) and find_key(space, key):
                raise ValueError(
                    f"The env's observation has the mask {key!r}, but a connector or wrapper has "
                    "flattened or dropped it, so illegal actions would be taken. Remove it; this "
                    "module reads nested observations. Or pass `mask_key=None` to go without masks."
                )

    def __call__(
        self, *, rl_module: RLModule, batch: dict[str, Any], episodes: Episodes, **kwargs: object
    ) -> Any:
        for episode in self.single_agent_episode_iterator(episodes if rl_module else []):
            if episode.module_id not in self._checked:
                self._check(module_of(rl_module, episode), episode)
                self._checked.add(episode.module_id)
        return batch

    def _check(self, module: RLModule, episode: SingleAgentEpisode) -> None:
        if (
            isinstance(module, RecurrentModule)
            and not module.mask
            and (key := module.options.mask_key)
        ):
            self._refuse_if_offered(key, episode.agent_id)
            if self._has_method or key in episode.get_infos(-1):
                warnings.warn(
                    "The env offers an action mask outside its observation, where the module "
                    "cannot see it. Wrap the env in `rlmodule_rnn.ActionMaskWrapper`, or pass "
                    "`mask_key=None`.",
                    stacklevel=2,
                )
