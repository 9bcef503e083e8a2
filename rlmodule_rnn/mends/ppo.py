"""PPO's learner, with mended advantages and a KL coefficient that follows the whole update.

Algorithm checkpoints name this class by its path.
"""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from statistics import fmean
from typing import Any

import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.ppo.ppo import LEARNER_RESULTS_KL_KEY
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core import Columns
from ray.rllib.utils.torch_utils import explained_variance
from ray.rllib.utils.typing import ModuleID
from torch import Tensor

from rlmodule_rnn._old_stack.results import LEARNER_STATS
from rlmodule_rnn._old_stack.table import CLIPS_VALUE_CHANGES
from rlmodule_rnn._ray import running
from rlmodule_rnn.mends.advantages import EstimateAdvantages, Tensors
from rlmodule_rnn.mends.extra_losses import AddsExtraLosses
from rlmodule_rnn.mends.joining import JoinsEpisodes
from rlmodule_rnn.mends.shared_layers import TakesTurns
from rlmodule_rnn.mends.value_scales import NotesRewards, in_spreads
from rlmodule_rnn.policies.learning import RunsPolicies


class MendedPPOLearner(
    AddsExtraLosses, NotesRewards, JoinsEpisodes, TakesTurns, RunsPolicies, PPOTorchLearner
):
    #: False during a minibatch whose metrics the next one will overwrite.
    is_reported = True

    def build(self) -> None:
        super().build()
        #: Each module's KL divergence in each minibatch of this update.
        self.divergences: dict[Any, list[float]] = defaultdict(list)
        connectors = getattr(running.learner_connectors(self), "connectors", [])
        for index, stock in enumerate(connectors):
            if type(stock) is GeneralAdvantageEstimation:
                connectors[index] = EstimateAdvantages(gamma=stock.gamma, lambda_=stock.lambda_)
                connectors[index].config = self.config

    def compute_loss_for_module(
        self, *, module_id: ModuleID, config: AlgorithmConfig, batch: Tensors, fwd_out: Tensors
    ) -> Tensor:
        if module_id in self.policies:
            return self.loss_of_policy(module_id, batch)
        module = self.module[module_id].unwrapped()
        config, batch, fwd_out = in_spreads(module, config, batch, fwd_out)
        clips_changes = config.use_critic and getattr(config, CLIPS_VALUE_CHANGES, False)
        if clips_changes:
            config = copy.copy(config)
            vars(config)["use_critic"] = False
        loss = super().compute_loss_for_module(
            module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
        )
        if config.use_kl_loss:
            divergence = self.metrics.peek((module_id, LEARNER_RESULTS_KL_KEY))
            self.divergences[module_id].append(torch.as_tensor(divergence).item())
        if clips_changes:
            loss = loss + config.vf_loss_coeff * self._value_loss(module_id, config, batch, fwd_out)
        return loss

    def _value_loss(
        self, module_id: ModuleID, config: AlgorithmConfig, batch: Tensors, fwd_out: Tensors
    ) -> Tensor:
        """That of the PPO paper's code: the worse of a value, and of one kept near its start."""
        module, real = self.module[module_id].unwrapped(), batch[Columns.LOSS_MASK]
        values = module.compute_values(batch, embeddings=fwd_out.get(Columns.EMBEDDINGS))[real]
        start, targets = batch[Columns.VF_PREDS][real], batch[Columns.VALUE_TARGETS][real]
        near = start + (values - start).clamp(-config.vf_clip_param, config.vf_clip_param)
        errors = (values - targets).square()
        loss = torch.maximum(errors, (near - targets).square()).mean()
        found = {
            "vf_loss": loss,
            "vf_loss_unclipped": errors.mean(),
            "vf_explained_var": explained_variance(targets, values),
        }
        self.metrics.log_dict(found, key=module_id, window=1)
        return loss

    def postprocess_gradients_for_module(
        self, *, module_id: ModuleID, config: AlgorithmConfig, module_gradients_dict: Tensors
    ) -> Any:
        # The old stack always reported the norm, and RLlib does only in these two cases.
        clips_by_norm = config.grad_clip and config.grad_clip_by == "global_norm"
        if self.is_reported and not (
            clips_by_norm or config.log_gradients or module_id in self.policies
        ):
            if norms := [g.norm() for g in module_gradients_dict.values() if g is not None]:
                key = module_id, LEARNER_STATS["grad_gnorm"]
                self.metrics.log_value(key, torch.stack(norms).norm(), window=1)
        return super().postprocess_gradients_for_module(
            module_id=module_id, config=config, module_gradients_dict=module_gradients_dict
        )

    def _update_module_kl_coeff(self, *, module_id: ModuleID, **kwargs: Any) -> None:
        # RLlib passes that of the last minibatch. One with no step to train on gives NaN.
        seen = [x for x in self.divergences.pop(module_id, ()) if not math.isnan(x)]
        mean = {"kl_loss": fmean(seen)} if seen else {}
        super()._update_module_kl_coeff(module_id=module_id, **kwargs | mean)
