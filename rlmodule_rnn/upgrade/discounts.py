"""A `gamma` and a `lambda` for each policy. RLlib's PPO reads those of the whole config only.

Algorithm checkpoints name these classes by their paths.
"""

from __future__ import annotations

from typing import Any

from ray.rllib.algorithms.ppo.ppo_learner import PPOLearner
from ray.rllib.connectors.learner import GeneralAdvantageEstimation

from rlmodule_rnn import _ray
from rlmodule_rnn._ray import running
from rlmodule_rnn.upgrade.mixing import mixed


class AdvantagesByModule(GeneralAdvantageEstimation):
    #: The learner's, which changes as policies are added.
    config: Any = None

    def __call__(self, *, batch: Any, **kwargs: Any) -> Any:
        for name in list(batch):
            own = self.config.get_config_for_module(name)
            self.gamma, self.lambda_ = own.gamma, own.lambda_
            batch |= super().__call__(batch={name: batch[name]}, **kwargs)
        return batch


class DiscountsByModule:
    """Goes before PPO's learner among the bases."""

    def build(self: Any) -> None:
        _ray.stock(super()).build()
        connectors = running.learner_connectors(self).connectors
        for index, connector in enumerate(connectors):
            if type(connector) is GeneralAdvantageEstimation:
                connectors[index] = AdvantagesByModule(
                    gamma=connector.gamma, lambda_=connector.lambda_
                )
                connectors[index].config = self.config


def with_discounts_by_module(config: Any) -> Any:
    """Changes `config`, and returns it."""
    overrides = config.algorithm_config_overrides_per_module.values()
    differ = any(own.keys() & {"gamma", "lambda"} for own in overrides)
    if differ and issubclass(config.learner_class, PPOLearner):
        config.learners(learner_class=mixed(DiscountsByModule, config.learner_class))
    return config
