"""Plays recorded episodes through the new stack's own env runner and learner connectors."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
import torch
import tree
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.common import AddObservationsFromEpisodesToBatch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.learner import AddNextObservationsFromEpisodesToTrainBatch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from migrate.verify import recording, tagged
from migrate.verify.passes import seed_everything
from rlmodule_rnn import configure
from rlmodule_rnn._util.spaces import leaf_values, nest_values
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.ported.configuring import HEAD_SETTINGS
from rlmodule_rnn.ported.q_heads import Q_HEADS


class _ReplayEnv(gymnasium.Env):
    def __init__(self, recorded: dict[str, Any]) -> None:
        self.observation_space, self.action_space = spaces_of(recorded)
        self.episodes = recorded["episodes"]
        self.episode = self.t = 0
        self.received: list[list[np.ndarray]] = []

    def _observation(self) -> Any:
        leaves = self.episodes[self.episode]["obs"]
        return recording.from_arrays(self.observation_space, [leaf[self.t] for leaf in leaves])

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.t = 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        episode = self.episodes[self.episode]
        self.received.append(recording.to_arrays(self.action_space, action))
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

    def __call__(self, *, batch: Any, **kwargs: Any) -> Any:
        env = self.env
        action = recording.from_arrays(
            env.action_space, [a[env.t] for a in env.episodes[env.episode]["actions"]]
        )
        plain = nest_values(env.action_space, leaf_values(env.action_space, action))
        self.foreach_batch_item_change_in_place(batch, Columns.ACTIONS, lambda *_: plain)
        return batch


def spaces_of(recorded: dict[str, Any]) -> tuple[Any, Any]:
    obs_space, action_space = (
        recording.decode_space(s, gymnasium.spaces) for s in recorded["spaces"]
    )
    return obs_space, action_space


def is_for_dqn(recorded: dict[str, Any]) -> bool:
    """Then what a recording calls logits are Q values."""
    return Q_HEADS in recorded["settings"]["model_config"]


def config_with(spec: RLModuleSpec) -> AlgorithmConfig:
    """That of an algorithm which trains such a module."""
    heads = spec.model_config.get(Q_HEADS) if isinstance(spec.model_config, dict) else None
    if heads is None and not getattr(spec.module_class, "learns_q_values", False):
        return PPOConfig().rl_module(rl_module_spec=spec)
    settings = {key: value for key, value in (heads or {}).items() if key in HEAD_SETTINGS}
    return DQNConfig().training(**settings).rl_module(rl_module_spec=spec)


class Replay:
    """A module built as an algorithm would build it, with the recording's weights."""

    def __init__(self, cls: type, recorded: dict[str, Any], connectors: Any = None) -> None:
        settings = recorded["settings"]
        self.env = env = _ReplayEnv(recorded)
        model_config = tagged.untag(settings["model_config"], gymnasium.spaces)
        model_config["custom_action_dist"] = None
        # PPO's own default for this differs from the old stack's general one.
        model_config.setdefault("vf_share_layers", True)
        model_config.setdefault("max_seq_len", 20)
        config = config_with(RLModuleSpec(cls, model_config=model_config))
        config.env_runners(
            num_env_runners=0,
            env_to_module_connector=connectors,
            module_to_env_connector=lambda *_: _RecordedActions(env),
        )
        config.environment(lambda _: env, disable_env_checking=True)
        # The user's own connectors stand in for the old filter.
        for key in (
            "normalize_actions",
            "clip_actions",
            *([] if connectors else ["observation_filter"]),
        ):
            if key in settings:
                setattr(config, key, settings[key])
        self.config = configure(config) if issubclass(cls, BaseModule) else config
        seed_everything(0)
        self.runner = SingleAgentEnvRunner(config=config)
        spec = config.get_rl_module_spec(spaces=self.runner.get_spaces(), inference_only=False)
        seed_everything(0)
        # One module for rollouts and training, so that whatever it caches is shared, as it was.
        self.module = self.runner.module = spec.build()
        self.episodes: list[Any] = []
        #: The input of each rollout step.
        self.batches: list[dict[str, Any]] = []

    def load(self, weights: dict[str, np.ndarray]) -> None:
        self.module.load_state_dict(
            {k: torch.as_tensor(v) for k, v in weights.items()}, strict=True
        )

    def play(self) -> None:
        explore = self.module.forward_exploration

        def seeded(batch: dict[str, Any], **kwargs: Any) -> Any:
            seed_everything(len(self.batches))
            self.batches.append(copy_batch(batch))
            return explore(batch, **kwargs)

        self.runner.module = Intercepted(self.module, seeded)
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


class Intercepted:
    """The module, with another `forward_exploration` that copies of the module do not share."""

    def __init__(self, module: Any, forward_exploration: Any) -> None:
        self._module, self.forward_exploration = module, forward_exploration

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def copy_batch(batch: dict[str, Any]) -> dict[str, Any]:
    return tree.map_structure(lambda x: x.clone() if torch.is_tensor(x) else x, batch)
