"""Plays recorded episodes through the new stack's own env runner and learner connectors."""

from __future__ import annotations

import pkgutil
import re
from typing import Any

import numpy as np
import torch
from gymnasium import Env, spaces
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.connectors.common import AddObservationsFromEpisodesToBatch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.learner import AddNextObservationsFromEpisodesToTrainBatch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from migrate.sandbox.child.errors import CannotCheck
from migrate.sandbox.child.serialization import untag
from migrate.sandbox.child.spaces import decode_spaces, from_arrays, to_arrays
from migrate.sandbox.child.tensors import copy_batch, seed_everything
from migrate.sandbox.new_stack import Intercepted, local_runner, training_spec
from rlmodule_rnn._util.spaces import leaf_values, nest_values
from rlmodule_rnn.ported.q_heads import Q_HEADS

_BRANCH = re.compile(r"(^|\.)(flatten|one_hot)_\d")


class _ReplayEnv(Env):
    def __init__(self, recorded: dict[str, Any]) -> None:
        self.observation_space, self.action_space = decode_spaces(recorded["spaces"], spaces)
        self.episodes = recorded["episodes"]
        self.episode = self.t = 0
        self.received: list[list[np.ndarray]] = []

    def _observation(self) -> Any:
        arrays = self.episodes[self.episode]["obs"]
        return from_arrays(self.observation_space, [array[self.t] for array in arrays])

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Any, dict]:
        self.t = 0
        return self._observation(), {}

    def step(self, action: object) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        episode = self.episodes[self.episode]
        self.received.append(to_arrays(self.action_space, action))
        self.t += 1
        is_over = self.t == len(episode["rewards"])
        terminated = is_over and episode["terminated"]
        reward = float(episode["rewards"][self.t - 1])
        return self._observation(), reward, terminated, is_over and not terminated, {}


class _RecordedActions(ConnectorV2):
    """Replaces each sampled action by the one that the old stack took."""

    def __init__(self, env: _ReplayEnv) -> None:
        super().__init__()
        self.env = env

    def __call__(self, *, batch: dict[str, Any], **kwargs: object) -> Any:
        env = self.env
        arrays = env.episodes[env.episode]["actions"]
        action = from_arrays(env.action_space, [array[env.t] for array in arrays])
        plain = nest_values(env.action_space, leaf_values(env.action_space, action))
        self.foreach_batch_item_change_in_place(batch, Columns.ACTIONS, lambda *_: plain)
        return batch


def is_for_dqn(recorded: dict[str, Any]) -> bool:
    """Then what a recording calls logits are Q values."""
    return Q_HEADS in recorded["settings"]["model_config"]


class Replay:
    """A module built twice, as an algorithm would build it, with the recording's weights."""

    def __init__(self, cls: type, recorded: dict[str, Any], connectors: object) -> None:
        settings = recorded["settings"]
        self.env = env = _ReplayEnv(recorded)
        model_config = untag(settings["model_config"], spaces)
        if not isinstance(model_config.get("custom_action_dist"), type):
            path = recorded.get("distribution") or ""  # A port keeps its name.
            is_named = path and model_config.get("custom_action_dist")
            model_config["custom_action_dist"] = pkgutil.resolve_name(path) if is_named else None
        # PPO's own default for this differs from the old stack's general one.
        model_config.setdefault("vf_share_layers", True)
        model_config.setdefault("max_seq_len", 20)
        # The user's own connectors stand in for the old filter.
        keys = ["normalize_actions", "clip_actions"] + ["observation_filter"] * (not connectors)
        seed_everything(1)  # Not the learner's, so that what the two do not share shows.
        self.config, self.runner = local_runner(
            RLModuleSpec(cls, model_config=model_config),
            env,
            {key: settings[key] for key in keys if key in settings},
            env_to_module_connector=connectors,
            module_to_env_connector=lambda *_: _RecordedActions(env),
        )
        spec = training_spec(self.config, self.runner)
        seed_everything(0)
        #: The copy that learns, and the env runner's.
        self.module, self.acting = spec.build(), self.runner.module
        self.episodes: list[Any] = []
        #: The input of each rollout step.
        self.batches: list[dict[str, Any]] = []

    def load(self, weights: dict[str, np.ndarray]) -> None:
        if any(map(_BRANCH.search, self.module.state_dict().keys() - weights.keys())):
            raise CannotCheck(
                "Ray 1 left the input layers of its ComplexInputNetwork random and untrained, and "
                "the port trains them, as Ray 2 did"
            )
        self.module.load_state_dict(
            {k: torch.as_tensor(v) for k, v in weights.items()}, strict=True
        )
        self.sync()

    def sync(self) -> None:
        """As an algorithm does after each update."""
        self.acting.set_state(self.module.get_state(inference_only=True))

    def play(self) -> None:
        explore = self.acting.forward_exploration

        def seeded(batch: dict[str, Any], **kwargs: object) -> Any:
            seed_everything(len(self.batches))
            self.batches.append(copy_batch(batch))
            return explore(batch, **kwargs)

        self.runner.module = Intercepted(self.acting, seeded)
        for number in range(len(self.env.episodes)):
            self.env.episode = number
            self.episodes += self.runner.sample(num_episodes=1, explore=True)

    def training_batch(self, rows: list[list[int]]) -> dict[str, Any]:
        """The given parts of episodes, batched and padded by the learner's connectors."""
        chunks = []
        for number, (episode, start, end) in enumerate(rows):
            chunks.append(self.episodes[episode].slice(slice(start, end), len_lookback_buffer=1))
            chunks[-1].id_ += f"_{number}"
        modules = MultiRLModule(rl_module_specs={})
        modules.add_module(DEFAULT_MODULE_ID, self.module)
        pipeline = self.config.build_learner_connector(
            self.module.observation_space, self.module.action_space
        )
        if isinstance(self.config, DQNConfig):  # As its learner does.
            pipeline.insert_after(
                AddObservationsFromEpisodesToBatch, AddNextObservationsFromEpisodesToTrainBatch()
            )
        batch = pipeline(rl_module=modules, batch={}, episodes=chunks, shared_data={})
        return dict(batch[DEFAULT_MODULE_ID])
