"""A model as the old stack's DQN built it, which answers with that DQN's own Q values."""

from __future__ import annotations

import importlib
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ray.rllib.models.modelv2 import ModelV2

if TYPE_CHECKING:
    from gymnasium import Space


_DEFAULTS = {
    "hiddens": [256],
    "dueling": True,
    "num_atoms": 1,
    "noisy": False,
    "v_min": -10.0,
    "v_max": 10.0,
    "sigma0": 0.5,
}


def _old_policy() -> Any:
    try:
        return importlib.import_module("ray.rllib.algorithms.dqn.dqn_torch_policy")
    except ImportError:
        return importlib.import_module("ray.rllib.agents.dqn.dqn_torch_policy")


def build_q_model(obs_space: Space, action_space: Space, model_config: dict[str, Any]) -> ModelV2:
    old, heads = _old_policy(), model_config["q_heads"]
    exploration = "ParameterNoise" if heads.get("layer_norm") else "EpsilonGreedy"
    config = {
        **_DEFAULTS,
        **heads,
        "model": model_config,
        "exploration_config": {"type": exploration},
        "categorical_distribution_temperature": 1.0,
    }
    policy = SimpleNamespace(config=config)
    model, _ = old.build_q_model_and_distribution(policy, obs_space, action_space, config)

    class WithQValues(type(model)):  # type: ignore[misc]
        learns_q_values = True
        _is_running = False

        def __call__(
            self, input_dict: object, state: object = None, seq_lens: object = None
        ) -> Any:
            if self._is_running:
                return super().__call__(input_dict, state, seq_lens)
            self._is_running = True
            try:
                results = old.compute_q_values(policy, self, input_dict, state, seq_lens)
            finally:
                self._is_running = False
            return results[0], results[-1]

    WithQValues.__name__ = type(model).__name__.partition("_as_")[0]
    model.__class__ = WithQValues
    return model
