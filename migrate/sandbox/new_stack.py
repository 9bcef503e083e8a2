"""Runs a module in the new stack's own env runner, in a child process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from gymnasium import Env
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rlmodule_rnn import configure
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.ported.configuring import HEAD_SETTINGS
from rlmodule_rnn.ported.q_heads import Q_HEADS


def local_runner(
    spec: RLModuleSpec, env: Env, settings: Mapping[str, object], **connectors: object
) -> tuple[AlgorithmConfig, SingleAgentEnvRunner]:
    """The config of an algorithm that trains such a module, with `settings`, and its env runner."""
    heads = spec.model_config.get(Q_HEADS) if isinstance(spec.model_config, dict) else None
    if heads is None and not getattr(spec.module_class, "learns_q_values", False):
        config = PPOConfig()
    else:
        of_heads = {key: value for key, value in (heads or {}).items() if key in HEAD_SETTINGS}
        config = DQNConfig().training(**of_heads)
    config.rl_module(rl_module_spec=spec).env_runners(num_env_runners=0, **connectors)
    config.environment(lambda _: env, disable_env_checking=True)
    for key, value in settings.items():
        setattr(config, key, value)
    config = configure(config) if issubclass(spec.module_class, BaseModule) else config
    return config, SingleAgentEnvRunner(config=config)


def training_spec(config: AlgorithmConfig, runner: SingleAgentEnvRunner) -> RLModuleSpec:
    return config.get_rl_module_spec(spaces=runner.get_spaces(), inference_only=False)


class Intercepted:
    """The module, with another `forward_exploration` that copies of the module do not share."""

    def __init__(self, module: RLModule, forward_exploration: Callable[..., object]) -> None:
        self._module, self.forward_exploration = module, forward_exploration

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)
