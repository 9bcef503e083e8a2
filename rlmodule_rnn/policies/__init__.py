"""What a subclass of an old torch policy imports in place of RLlib's. `migrate` writes that."""

from rlmodule_rnn.policies.advantages import (
    compute_advantages,
    compute_bootstrap_value,
    compute_gae_for_sample_batch,
    discount_cumsum,
)
from rlmodule_rnn.policies.base import StockMixin, TorchPolicy
from rlmodule_rnn.policies.stock import (
    APPOTorchPolicy,
    ImpalaTorchPolicy,
    PGTorchPolicy,
    PPOTorchPolicy,
)


class LearningRateSchedule(StockMixin):
    """Empty, since the policy bases do its work."""


class EntropyCoeffSchedule(StockMixin):
    """Empty, since the policy bases do its work."""


class KLCoeffMixin(StockMixin):
    """Empty, since the policy bases do its work."""


class ValueNetworkMixin(StockMixin):
    """Empty, since the policy bases do its work."""


# Ray 1 had the methods of PPO's policy as functions.
ppo_surrogate_loss = PPOTorchPolicy.loss
kl_and_loss_stats = PPOTorchPolicy.extra_grad_info
vf_preds_fetches = PPOTorchPolicy.extra_action_out
setup_mixins = StockMixin.__init__

__all__ = [
    "APPOTorchPolicy",
    "EntropyCoeffSchedule",
    "ImpalaTorchPolicy",
    "KLCoeffMixin",
    "LearningRateSchedule",
    "PGTorchPolicy",
    "PPOTorchPolicy",
    "TorchPolicy",
    "ValueNetworkMixin",
    "compute_advantages",
    "compute_bootstrap_value",
    "compute_gae_for_sample_batch",
    "discount_cumsum",
    "kl_and_loss_stats",
    "ppo_surrogate_loss",
    "setup_mixins",
    "vf_preds_fetches",
]
