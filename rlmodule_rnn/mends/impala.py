"""The learners of IMPALA and APPO, with RLlib's losses on a mended V-trace.

Algorithm checkpoints name these classes by their paths.
"""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.appo.torch.appo_torch_learner import APPOTorchLearner
from ray.rllib.algorithms.impala.torch.impala_torch_learner import IMPALATorchLearner
from ray.rllib.core import Columns
from ray.rllib.core.rl_module import RLModule
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS
from ray.rllib.utils.torch_utils import explained_variance
from torch import Tensor

from rlmodule_rnn.mends.advantages import Tensors
from rlmodule_rnn.mends.extra_losses import AddsExtraLosses
from rlmodule_rnn.mends.joining import JoinsEpisodes
from rlmodule_rnn.mends.value_scales import NotesRewards, value_scale_of
from rlmodule_rnn.mends.vtrace import vtrace
from rlmodule_rnn.policies.learning import RunsPolicies
from rlmodule_rnn.policies.stock import HIGHEST_WEIGHT
from rlmodule_rnn.ported.module import PortedModule


def _policy_and_values(module: RLModule, batch: Tensors, fwd_out: Tensors) -> tuple[Any, Tensor]:
    policy = module.get_train_action_dist_cls().from_logits(fwd_out[Columns.ACTION_DIST_INPUTS])
    return policy, module.compute_values(batch, embeddings=fwd_out.get(Columns.EMBEDDINGS))


def _in_spreads(module: RLModule, targets: Tensor, *others: Tensor) -> list[Tensor]:
    if not (scale := value_scale_of(module)):
        return [targets, *others]
    scale.add(targets)
    return list(map(scale.in_spreads, (targets, *others)))


def _mean(terms: Tensor) -> Tensor:
    return terms.sum() / max(len(terms), 1)


class MendedIMPALALearner(
    AddsExtraLosses, NotesRewards, JoinsEpisodes, RunsPolicies, IMPALATorchLearner
):
    def compute_loss_for_module(
        self, *, module_id: str, config: AlgorithmConfig, batch: Tensors, fwd_out: Tensors
    ) -> Tensor:
        if module_id in self.policies:
            return self.loss_of_policy(module_id, batch)
        module = self.module[module_id].unwrapped()
        policy, values = _policy_and_values(module, batch, fwd_out)
        logp = policy.logp(batch[Columns.ACTIONS])
        steps, targets, advantages = vtrace(batch, logp, values, config)
        targets, advantages, values = _in_spreads(module, targets, advantages, values)
        acting, entropy = -logp[steps] * advantages, policy.entropy()[steps]
        errors = (values[steps] - targets).square() / 2
        found = {
            **dict.fromkeys(("pi_loss", "policy_loss"), acting.sum()),
            "mean_pi_loss": _mean(acting),
            "vf_loss": errors.sum(),
            "mean_vf_loss": _mean(errors),
            "entropy": _mean(entropy),
            "vf_explained_var": explained_variance(targets, values[steps]),
        }
        self.metrics.log_dict(found, key=module_id, window=1)
        bonus = self.entropy_coeff_schedulers_per_module[module_id].get_current_value()
        terms = acting + config.vf_loss_coeff * errors - bonus * entropy
        # The old loss was a sum, and a port's `grad_clip` was chosen for that.
        return terms.sum() if isinstance(module, PortedModule) else _mean(terms)


class MendedAPPOLearner(
    AddsExtraLosses, NotesRewards, JoinsEpisodes, RunsPolicies, APPOTorchLearner
):
    def compute_loss_for_module(
        self, *, module_id: str, config: AlgorithmConfig, batch: Tensors, fwd_out: Tensors
    ) -> Tensor:
        if module_id in self.policies:
            return self.loss_of_policy(module_id, batch)
        module, actions = self.module[module_id].unwrapped(), batch[Columns.ACTIONS]
        policy, values = _policy_and_values(module, batch, fwd_out)
        logits = module.forward_target(batch)[TARGET_NETWORK_ACTION_DIST_INPUTS].detach()
        target = module.get_train_action_dist_cls().from_logits(logits)
        target_logp = target.logp(actions)
        steps, targets, advantages = vtrace(batch, target_logp, values, config)
        targets, advantages, values = _in_spreads(module, targets, advantages, values)

        rollout_logp = batch[Columns.ACTION_LOGP][steps]
        weights = (rollout_logp - target_logp[steps]).exp().clamp(max=HIGHEST_WEIGHT)
        ratios = weights * (policy.logp(actions)[steps] - rollout_logp).exp()
        clipped = ratios.clamp(1 - config.clip_param, 1 + config.clip_param)
        acting = -_mean(torch.minimum(advantages * ratios, advantages * clipped))
        error = _mean((values[steps] - targets).square()) / 2
        entropy = _mean(policy.entropy()[steps])
        divergence = _mean(target.kl(policy)[steps]) if config.use_kl_loss else 0.0
        penalty = self.curr_kl_coeffs_per_module[module_id]
        found = {
            "policy_loss": acting,
            "vf_loss": error,
            "entropy": entropy,
            "mean_kl_loss": divergence,
            "curr_kl_coeff": penalty,
            "mean_IS": _mean(weights),
            "var_IS": _mean((weights - _mean(weights)).square()),
            "vf_explained_var": explained_variance(targets, values[steps]),
        }
        self.metrics.log_dict(found, key=module_id, window=1)
        bonus = self.entropy_coeff_schedulers_per_module[module_id].get_current_value()
        return acting + config.vf_loss_coeff * error - bonus * entropy + penalty * divergence
