"""PG, which has left RLlib: one step along the plain policy gradient for each batch.

Algorithm checkpoints name these classes by their paths.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import Columns
from ray.rllib.utils.typing import EpisodeType
from torch import Tensor

from rlmodule_rnn._ray import running
from rlmodule_rnn.mends.advantages import Tensors
from rlmodule_rnn.mends.extra_losses import AddsExtraLosses
from rlmodule_rnn.mends.shared_layers import TakesTurns
from rlmodule_rnn.policies.learning import RunsPolicies
from rlmodule_rnn.upgrade.algorithms import PPO

#: Ray's last, where they differed from PPO's.
_DEFAULTS = {
    "_disable_preprocessor_api": True,
    "lr": 4e-4,
    "minibatch_size": None,
    "num_env_runners": 0,
    "num_epochs": 1,
    "train_batch_size": 200,
}


class AddReturns(ConnectorV2):
    """The discounted rewards to the end of each chunk. PG had no critic to go on from there."""

    #: The learner's, which changes as policies are added.
    config: Any = None

    def __call__(
        self, *, batch: dict[str, Any], episodes: list[EpisodeType], **kwargs: object
    ) -> Any:
        for own in self.single_agent_episode_iterator(episodes, agents_that_stepped_only=False):
            if len(own):
                gamma = self.config.get_config_for_module(own.module_id).gamma
                backwards = own.get_rewards()[::-1]
                sums = accumulate(backwards, lambda later, reward, g=gamma: reward + g * later)  # type: ignore[misc]
                returns = np.array(list(sums)[::-1], np.float32)
                self.add_n_batch_items(batch, Columns.ADVANTAGES, returns, len(own), own)
        return batch


class PGLearner(AddsExtraLosses, TakesTurns, RunsPolicies):
    def build(self) -> None:
        super().build()
        returns = AddReturns()
        returns.config = self.config
        running.learner_connectors(self).prepend(returns)

    def compute_loss_for_module(
        self, *, module_id: str, config: AlgorithmConfig, batch: Tensors, fwd_out: Tensors
    ) -> Tensor:
        if module_id in self.policies:
            return self.loss_of_policy(module_id, batch)
        cls = self.module[module_id].unwrapped().get_train_action_dist_cls()
        logp = cls.from_logits(fwd_out[Columns.ACTION_DIST_INPUTS]).logp(batch[Columns.ACTIONS])
        terms = -logp * batch[Columns.ADVANTAGES]
        loss = (terms[batch[Columns.LOSS_MASK]] if Columns.LOSS_MASK in batch else terms).mean()
        self.metrics.log_value((module_id, "policy_loss"), loss.item(), window=1)
        return loss


class PGConfig(PPOConfig):
    """PPO's config with PG's defaults. Pass it through `upgrade_config`."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or PG)
        for key, value in _DEFAULTS.items():
            setattr(self, key, value)
        self.model["vf_share_layers"] = True

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        return super()._model_config_auto_includes | {"vf_share_layers": True}

    def get_default_learner_class(self) -> type:
        return PGLearner


class PG(PPO):
    """The plain policy gradient, which has left RLlib."""

    @classmethod
    def get_default_config(cls) -> PGConfig:
        return PGConfig()
