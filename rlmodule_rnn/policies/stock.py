"""The old policies of PPO, APPO, IMPALA and PG, with their losses on the old train batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.torch_utils import explained_variance
from torch import Tensor

from rlmodule_rnn._old_stack.table import CLIPS_VALUE_CHANGES
from rlmodule_rnn._util.vtrace import corrections
from rlmodule_rnn.policies.advantages import (
    NEXT_VALUES,
    compute_advantages,
    compute_bootstrap_value,
    compute_gae_for_sample_batch,
)
from rlmodule_rnn.policies.base import Losses, StockPolicy
from rlmodule_rnn.policies.model import OldModel, TrainBatch
from rlmodule_rnn.policies.trajectories import AGENT_INDEX

Others = Mapping[Any, Any] | None
#: APPO's limit on how much likelier an action may have been in its rollout than under the target.
HIGHEST_WEIGHT = 2.0
#: A key of `tower_stats` -> its name among the results.
_REPORTED = {
    **{key: key for key in ("total_loss", "vf_explained_var", "vf_loss", "policy_loss")},
    **{f"mean_{key}": key for key in ("policy_loss", "vf_loss", "entropy")},
    "pi_loss": "policy_loss",
    "mean_kl_loss": "kl",
}


def real_steps(batch: TrainBatch) -> Tensor:
    """False at the padding."""
    rewards = batch[Columns.REWARDS]
    if (lengths := batch.get(Columns.SEQ_LENS)) is None:
        return torch.ones(len(rewards), dtype=torch.bool, device=rewards.device)
    places = torch.arange(len(rewards) // len(lengths), device=rewards.device)
    return (places < lengths[:, None]).flatten()


def _clipped_gain(ratios: Tensor, advantages: Tensor, limit: float) -> Tensor:
    return torch.minimum(advantages * ratios, advantages * ratios.clamp(1 - limit, 1 + limit))


class _Reporting(StockPolicy):
    def extra_grad_info(self, train_batch: TrainBatch) -> dict[str, Any]:
        kept = self.model.tower_stats
        stats = {"cur_lr": self.cur_lr, "cur_kl_coeff": self.kl_coeff}
        stats |= {name: kept[key].mean().item() for key, name in _REPORTED.items() if key in kept}
        return stats | {"entropy_coeff": self.entropy_coeff}


class PPOTorchPolicy(_Reporting):
    """The old stack's loss, post-processing and statistics of PPO."""

    def postprocess_trajectory(
        self, sample_batch: SampleBatch, other_agent_batches: Others = None, episode: object = None
    ) -> SampleBatch:
        with torch.no_grad():
            return compute_gae_for_sample_batch(self, sample_batch)

    def loss(self, model: Any, dist_class: Any, train_batch: TrainBatch) -> Losses:
        config, batch, real = self.config, train_batch, real_steps(train_batch)
        policy = dist_class(model(batch)[0], model)
        behaviour = dist_class(batch[Columns.ACTION_DIST_INPUTS], model)
        ratios = (policy.logp(batch[Columns.ACTIONS]) - batch[Columns.ACTION_LOGP])[real].exp()
        gain = _clipped_gain(ratios, batch[Columns.ADVANTAGES][real], config["clip_param"]).mean()
        divergence = error = explained = torch.zeros_like(gain)
        if config["kl_coeff"] > 0 and config["use_kl_loss"]:
            divergence = behaviour.kl(policy)[real].mean()
        entropy = policy.entropy()[real].mean()
        if config["use_critic"]:
            values, targets = model.value_function()[real], batch[Columns.VALUE_TARGETS][real]
            errors, limit = (values - targets).square(), config["vf_clip_param"]
            if config.get(CLIPS_VALUE_CHANGES):
                start = batch[Columns.VF_PREDS][real]
                near = start + (values - start).clamp(-limit, limit)
                error = torch.maximum(errors, (near - targets).square()).mean()
            else:
                error = errors.clamp(max=limit).mean()
            explained = explained_variance(targets, values)
        total = config["vf_loss_coeff"] * error - gain - self.entropy_coeff * entropy
        total = total + self.kl_coeff * divergence
        model.tower_stats.update(
            total_loss=total,
            mean_policy_loss=-gain,
            mean_vf_loss=error,
            mean_entropy=entropy,
            mean_kl_loss=divergence,
            vf_explained_var=explained,
        )
        return total


class PGTorchPolicy(_Reporting):
    """The old stack's loss, post-processing and statistics of PG."""

    def extra_action_out(
        self, input_dict: TrainBatch, state_batches: list[Tensor], model: Any, action_dist: Any
    ) -> dict[str, Any]:
        return {}

    def postprocess_trajectory(
        self, sample_batch: SampleBatch, other_agent_batches: Others = None, episode: object = None
    ) -> SampleBatch:
        return compute_advantages(sample_batch, 0.0, self.config["gamma"], use_critic=False)

    def loss(self, model: Any, dist_class: Any, train_batch: TrainBatch) -> Losses:
        logp = dist_class(model(train_batch)[0], model).logp(train_batch[Columns.ACTIONS])
        total = -(logp * train_batch[Columns.ADVANTAGES])[real_steps(train_batch)].mean()
        model.tower_stats["policy_loss"] = total
        return total


class _WithVTrace(_Reporting):
    def postprocess_trajectory(
        self, sample_batch: SampleBatch, other_agent_batches: Others = None, episode: object = None
    ) -> SampleBatch:
        with torch.no_grad():
            return compute_bootstrap_value(sample_batch, self)

    @torch.no_grad()
    def _vtrace(self, batch: TrainBatch, logp: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The value targets and advantages of the real steps. A trace ends with its row."""
        config, real = self.config, real_steps(batch)
        goes_on = real.roll(-1) & (batch[Columns.T].roll(-1) == batch[Columns.T] + 1)
        for key in (Columns.EPS_ID, AGENT_INDEX):
            goes_on &= batch[key].roll(-1) == batch[key]
        goes_on.view(len(batch.get(Columns.SEQ_LENS, [0])), -1)[:, -1] = False
        discounts = config["gamma"] * ~batch[Columns.TERMINATEDS]
        following = torch.where(goes_on, values.roll(-1), batch[NEXT_VALUES])
        errors = batch[Columns.REWARDS] + discounts * following - values
        ratios = (logp - batch[Columns.ACTION_LOGP]).exp()
        limits = config["vtrace_clip_rho_threshold"], config["vtrace_clip_pg_rho_threshold"]
        gaps, advantages = corrections(
            errors[real], ratios[real], (discounts * goes_on)[real], limits
        )
        return values[real] + gaps, advantages


class ImpalaTorchPolicy(_WithVTrace):
    """The old stack's loss, post-processing and statistics of IMPALA."""

    def loss(self, model: Any, dist_class: Any, train_batch: TrainBatch) -> Losses:
        policy, real = dist_class(model(train_batch)[0], model), real_steps(train_batch)
        logp, values = policy.logp(train_batch[Columns.ACTIONS]), model.value_function()
        targets, advantages = self._vtrace(train_batch, logp, values)
        acting, entropy = -(logp[real] * advantages).sum(), policy.entropy()[real]
        error = (values[real] - targets).square().sum() / 2
        total = acting + self.config["vf_loss_coeff"] * error - self.entropy_coeff * entropy.sum()
        model.tower_stats.update(
            total_loss=total,
            pi_loss=acting,
            vf_loss=error,
            entropy=entropy.sum(),
            mean_entropy=entropy.mean(),
            vf_explained_var=explained_variance(targets, values[real]),
        )
        return total


class APPOTorchPolicy(_WithVTrace):
    """The old stack's loss, post-processing and statistics of APPO."""

    @property
    def target_model(self) -> Any:
        target = OldModel(self._module._own_target())
        vars(target)["_unroll"] = self.model._unroll
        return target

    target_models = property(lambda self: {self.model: self.target_model})

    def loss(self, model: Any, dist_class: Any, train_batch: TrainBatch) -> Losses:
        config, batch, real = self.config, train_batch, real_steps(train_batch)
        with torch.no_grad():
            target_logits = self.target_model(batch)[0]
        policy, actions = dist_class(model(batch)[0], model), batch[Columns.ACTIONS]
        target = dist_class(target_logits, model)
        values, target_logp = model.value_function(), target.logp(actions)
        rollout_logp = dist_class(batch[Columns.ACTION_DIST_INPUTS], model).logp(actions)
        targets, advantages = self._vtrace(
            TrainBatch(batch | {Columns.ACTION_LOGP: rollout_logp}, batch.count, set()),
            target_logp,
            values,
        )
        weights = (rollout_logp - target_logp)[real].exp().clamp(max=HIGHEST_WEIGHT)
        ratios = weights * (policy.logp(actions) - rollout_logp)[real].exp()
        gain = _clipped_gain(ratios, advantages, config["clip_param"]).mean()
        error, entropy = (values[real] - targets).square().mean() / 2, policy.entropy()[real].mean()
        total = config["vf_loss_coeff"] * error - gain - self.entropy_coeff * entropy
        if config["use_kl_loss"]:
            divergence = model.tower_stats["mean_kl_loss"] = target.kl(policy)[real].mean()
            total = total + self.kl_coeff * divergence
        model.tower_stats.update(
            total_loss=total,
            mean_policy_loss=-gain,
            mean_vf_loss=error,
            mean_entropy=entropy,
            vf_explained_var=explained_variance(targets, values[real]),
        )
        return total


STOCK_POLICIES = {
    "PPO": PPOTorchPolicy,
    "PG": PGTorchPolicy,
    "APPO": APPOTorchPolicy,
    "IMPALA": ImpalaTorchPolicy,
}
