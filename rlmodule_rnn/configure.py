"""`configure`: completes an AlgorithmConfig for the modules on it."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any, TypeVar

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlmodule_rnn import _ray
from rlmodule_rnn.connectors.history import AddHistoryInRollouts, AddHistoryInTraining
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.ported.module import PortedModule

Config = TypeVar("Config", bound=AlgorithmConfig)


def configure(config: Config) -> Config:
    """Add what the modules on `config` need, and refuse a set-up that would train wrongly.

    Call it last. It changes `config` and returns it; a second call changes nothing.
    """
    if not isinstance(config, AlgorithmConfig):
        raise TypeError(
            f"`configure` takes an AlgorithmConfig such as PPOConfig(), not {type(config).__name__}"
            ". For a dict, use `PPOConfig().update_from_dict(...)`."
        )
    specs = _specs_of(config, BaseModule)
    if not specs:
        raise ValueError(
            "This config has no module of rlmodule_rnn and no ported one. Call "
            "`config.rl_module(rl_module_spec=...)` first and `configure(config)` last."
        )
    _refuse_unsupported(config)
    for spec in _specs_of(config, PortedModule):
        _keep_old_stack_behaviour(config, spec)

    in_rollouts, in_training = _ray.connector_factories(config)
    config.env_runners(env_to_module_connector=_Appended.to(in_rollouts, AddHistoryInRollouts))
    config.learners(learner_connector=_Appended.to(in_training, AddHistoryInTraining))
    return config


def _specs_of(config: AlgorithmConfig, base: type) -> list[RLModuleSpec]:
    specs = _ray.module_specs(config)
    return [spec for spec in specs if spec.module_class and issubclass(spec.module_class, base)]


def _refuse_unsupported(config: AlgorithmConfig) -> None:
    if not (config.enable_rl_module_and_learner and config.enable_env_runner_and_connector_v2):
        raise ValueError(
            "This config opts out of the new API stack, where RLModules run. Remove the "
            "`api_stack(...)` call."
        )
    if isinstance(config, (DQNConfig, SACConfig)):
        raise ValueError(
            f"These modules have a policy and a value head, which {type(config).__name__} cannot "
            "train. Use PPO, APPO or IMPALA."
        )
    if config.episode_lookback_horizon < 1:
        raise ValueError(
            "`episode_lookback_horizon=0` drops the state wherever an episode is cut. Remove the "
            "setting, or make it 1 or more."
        )


def _keep_old_stack_behaviour(config: AlgorithmConfig, spec: RLModuleSpec) -> None:
    if isinstance(config, APPOConfig) and not dataclasses.is_dataclass(spec.model_config):
        # APPO shared the value layers by default, and no longer does.
        chosen = _ray.explicit_model_config(config).get("vf_share_layers", True)
        spec.model_config = {"vf_share_layers": chosen, **(spec.model_config or {})}
    if config.num_learners > 1:
        # The old stack tolerated layers that the forward pass never uses.
        ddp_kwargs = {"find_unused_parameters": True, **config.torch_ddp_kwargs}
        config.framework(torch_ddp_kwargs=ddp_kwargs)


@dataclasses.dataclass(frozen=True)
class _Appended:
    """A connector factory that makes the user's connectors and then ours."""

    theirs: _ray.ConnectorFactory | None
    ours: tuple[type[ConnectorV2], ...]

    @classmethod
    def to(cls, factory: _ray.ConnectorFactory | None, *ours: type[ConnectorV2]) -> _Appended:
        return cls(factory.theirs if isinstance(factory, cls) else factory, ours)

    def __call__(self, *args: Any, **kwargs: Any) -> list[ConnectorV2]:
        made: Any = []
        if self.theirs is not None:
            try:
                inspect.signature(self.theirs).bind(*args, **kwargs)
            except TypeError:
                args = args[:1]  # RLlib still accepts factories that take only the env.
            made = self.theirs(*args, **kwargs)
        made = list(made) if isinstance(made, (list, tuple)) else [made]
        return made + [connector() for connector in self.ours]
