"""RLlib's learners, with less work around each gradient step.

Algorithm checkpoints name these classes by their module path.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2
from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn._old_stack.table import CLIPS_VALUE_CHANGES
from rlmodule_rnn._ray import hooks
from rlmodule_rnn.fast.fusing import Notices, fused
from rlmodule_rnn.fast.minibatches import holds_only_tensors, minibatches
from rlmodule_rnn.fast.train_batch import AddBootstrapSteps, BuildTrainBatch
from rlmodule_rnn.mends.impala import MendedAPPOLearner, MendedIMPALALearner
from rlmodule_rnn.mends.ppo import MendedPPOLearner
from rlmodule_rnn.mends.value_scales import in_spreads
from rlmodule_rnn.modules.actor_critic import RecurrentActorCritic
from rlmodule_rnn.modules.recurrent import RecurrentModule

_FUSED = (AddBootstrapSteps, BuildTrainBatch)


class _FastBatches(hooks.LearnerHooks):
    config: Any
    module: Any

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self._notices = Notices()
        reason = hooks.misfit(self.config)
        if self.config.torch_compile_learner:
            reason = "`torch_compile_learner` is set"
        if reason:
            self._notices.gives_way("learning", reason)
        self.is_fast = not reason

    def pipeline_to_run(self, pipeline: ConnectorPipelineV2) -> Any:
        for _, module in self.module.items():
            if isinstance(module.unwrapped(), RecurrentModule):
                module.unwrapped().has_stock_loss = True
        return fused(pipeline, _FUSED, self.config.is_multi_agent, self._notices)


class FastIMPALALearner(_FastBatches, MendedIMPALALearner):
    pass


class FastAPPOLearner(_FastBatches, MendedAPPOLearner):
    pass


class FastPPOLearner(_FastBatches, MendedPPOLearner):
    def configure_stock_optimizer(self, module_id: str, config: AlgorithmConfig) -> None:
        parameters = self.get_parameters(self.module[module_id])
        if not self.is_fast or not all(
            p.is_cpu and p.dtype == torch.float32 and p.is_contiguous() for p in parameters
        ):
            # On a GPU, torch's default already updates all parameters at once.
            return super().configure_stock_optimizer(module_id, config)
        self.register_optimizer(
            module_id=module_id,
            optimizer=torch.optim.Adam(parameters, fused=True),
            params=parameters,
            lr_or_lr_schedule=config.lr,
        )

    def minibatches_to_run(self, plan: hooks.MinibatchPlan) -> Iterable[Any] | None:
        if holds_only_tensors(plan.batch):
            return self._reporting_the_last(plan)
        self._notices.gives_way("minibatches and the loss", "a column is not a tensor")
        return None

    def _reporting_the_last(self, plan: hooks.MinibatchPlan) -> Iterator[Any]:
        """RLlib reports only the last minibatch's loss, and there its own code runs."""
        plain = list(filter(self._reads_only_trained_steps, plan.batch.policy_batches))
        try:
            with self.summing_trained_steps():
                for number, minibatch in enumerate(minibatches(plan, plain), start=1):
                    self.is_reported = number == plan.count
                    yield minibatch
        finally:
            self.is_reported = True

    def _reads_only_trained_steps(self, module_id: str) -> bool:
        module = self.module[module_id].unwrapped()
        is_stock = type(module) is RecurrentActorCritic and module_id not in self.policies
        return is_stock and module.is_stateful() and not module.options.extra_loss

    def compute_loss_for_module(
        self,
        *,
        module_id: str | None,
        config: AlgorithmConfig,
        batch: dict[str, Any],
        fwd_out: dict[str, Any],
    ) -> Tensor:
        is_stock = not (module_id in self.policies or getattr(config, CLIPS_VALUE_CHANGES, False))
        if self.is_reported or not is_stock:
            return super().compute_loss_for_module(
                module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
            )
        module = self.module[module_id].unwrapped()
        config, batch, fwd_out = in_spreads(module, config, batch, fwd_out)
        policy = module.get_train_action_dist_cls().from_logits(fwd_out[Columns.ACTION_DIST_INPUTS])
        real = batch.get(Columns.LOSS_MASK, ...)
        ratio = (policy.logp(batch[Columns.ACTIONS]) - batch[Columns.ACTION_LOGP]).exp()
        clipped = ratio.clamp(1 - config.clip_param, 1 + config.clip_param)
        advantages = batch[Columns.ADVANTAGES]
        loss = -torch.minimum(advantages * ratio, advantages * clipped)
        if config.use_critic:
            values = module.compute_values(batch, embeddings=fwd_out.get(Columns.EMBEDDINGS))
            errors = (values - batch[Columns.VALUE_TARGETS]).square()
            loss = loss + config.vf_loss_coeff * errors.clamp(0, config.vf_clip_param)
        if bonus := self.entropy_coeff_schedulers_per_module[module_id].get_current_value():
            loss = loss - bonus * policy.entropy()
        if config.use_kl_loss:
            behaviour = module.get_exploration_action_dist_cls().from_logits(
                batch[Columns.ACTION_DIST_INPUTS]
            )
            divergence = behaviour.kl(policy)
            loss = loss + self.curr_kl_coeffs_per_module[module_id] * divergence
            self.divergences[module_id].append(divergence.detach()[real].mean().item())
        return loss[real].mean()

    def apply_gradients(self, gradients_dict: dict[Any, Tensor]) -> None:
        sums = [gradient.sum() for gradient in gradients_dict.values()] if self.is_fast else []
        if not sums or not math.isfinite(torch.stack(sums).sum()):
            return super().apply_gradients(gradients_dict)
        # All are finite, so the setting changes nothing but to spare two checks of each element.
        setting, self.config.torch_skip_nan_gradients = self.config.torch_skip_nan_gradients, True
        try:
            super().apply_gradients(gradients_dict)
        finally:
            self.config.torch_skip_nan_gradients = setting
