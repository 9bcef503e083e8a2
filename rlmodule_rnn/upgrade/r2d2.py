"""R2D2, which has left RLlib, as the recurrent DQN that it still has."""

from __future__ import annotations

import warnings
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.tune.registry import register_trainable

from rlmodule_rnn import _ray
from rlmodule_rnn._ray import has_search
from rlmodule_rnn.upgrade.algorithms import DQN

#: Ray 2's, where they differed from DQN's.
_DEFAULTS = {
    "adam_epsilon": 1e-3,
    "batch_mode": "complete_episodes",
    "gamma": 0.997,
    "lr": 1e-4,
    "num_env_runners": 2,
    "target_network_update_freq": 1000,
    "train_batch_size": 1000,
    "training_intensity": 150,
}
_OWN = {"zero_init_states": True, "use_h_function": True, "h_function_epsilon": 1e-3}


class R2D2Config(DQNConfig):
    """DQN's config with R2D2's defaults. Pass it through `upgrade_config`."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or R2D2)
        for key, value in (_DEFAULTS | _OWN).items():
            setattr(self, key, value)
        self.replay_buffer_config = {"type": "EpisodeReplayBuffer", "capacity": 100_000}
        #: True once `upgrade_config` has added the burn-in to `max_seq_len`.
        self.is_upgraded = False

    def training(self, **kwargs: object) -> Any:
        for key in _OWN.keys() & kwargs.keys():
            setattr(self, key, kwargs.pop(key))
        return super().training(**kwargs)

    def validate(self) -> None:
        super().validate()
        if not self.is_upgraded:
            raise ValueError(
                "R2D2's settings are those of the old stack. Pass the config through "
                "`rlmodule_rnn.upgrade.upgrade_config`."
            )


class R2D2(DQN):
    """DQN on replayed sequences, with the defaults of the R2D2 that has left RLlib."""

    @classmethod
    def get_default_config(cls) -> R2D2Config:
        return R2D2Config()


def register() -> None:
    """For `tune.run("R2D2")`. Tune forgets the name when Ray shuts down."""
    register_trainable("R2D2", R2D2)


def add_burn_in(config: AlgorithmConfig) -> None:
    """R2D2 put the burn-in before `max_seq_len`, where DQN puts it inside."""
    if config.is_upgraded:
        return
    specs = _ray.module_specs(config)
    models = [config.model_config | (spec.model_config or {}) for spec in specs]
    lengths = [model.get("max_seq_len", 20) for model in models]
    if has_search([lengths, config.burn_in_len]):
        raise ValueError(
            "R2D2's sequence length and burn-in are added up, so neither can be a search space. "
            "Search over them on a DQNConfig."
        )
    for spec, length in zip(specs, lengths, strict=True):
        spec.model_config = {
            **(spec.model_config or {}),
            "max_seq_len": length + config.burn_in_len,
        }
    config.is_upgraded = True
    if lost := [key for key in ("use_h_function", "zero_init_states") if getattr(config, key)]:
        warnings.warn(
            f"R2D2 runs as RLlib's DQN, without {' and '.join(lost)}: targets are not rescaled, "
            "and sequences start from their stored state. Set both to False to accept that.",
            stacklevel=3,
        )


register()
