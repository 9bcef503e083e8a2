"""The part of SAC's learner that trains a port as the old stack did."""

from __future__ import annotations

from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.sac import sac_learner as keys
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.core import Columns
from torch import Tensor

from rlmodule_rnn._ray import running
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.ported.sac import SACTorchModel
from rlmodule_rnn.ported.views import InputDict


class TrainsPorts(SACTorchLearner):
    def configure_optimizers_for_module(
        self, module_id: str, config: AlgorithmConfig = None
    ) -> None:
        model = self.module[module_id].unwrapped()
        if not isinstance(model, SACTorchModel):
            return super().configure_optimizers_for_module(module_id=module_id, config=config)
        critics = model.q_variables()
        half = len(critics) // 2 if config.twin_q else len(critics)
        # The policy's loss also reaches the critics, whose gradients are cleared after it.
        for name, parameters, rate in (
            ("policy", model.policy_variables(), config.actor_lr),
            ("qf", critics[:half], config.critic_lr),
            ("qf_twin", critics[half:], config.critic_lr),
            ("alpha", [model.log_alpha], config.alpha_lr),
        ):
            if parameters:
                self.register_optimizer(
                    module_id=module_id,
                    optimizer_name=name,
                    optimizer=torch.optim.Adam(parameters, eps=1e-7),
                    params=list(parameters),
                    lr_or_lr_schedule=rate,
                )

    def loss_of_port(self, module_id: str, config: AlgorithmConfig, batch: Batch) -> Tensor:
        model = self.module[module_id].unwrapped()
        self.curr_log_alpha[module_id] = model.log_alpha
        self.target_entropy[module_id] = model.target_entropy
        outputs = _outputs(model, batch, getattr(config, "_deterministic_loss", False))
        loss = SACTorchLearner.compute_loss_for_module(
            self, module_id=module_id, config=config, batch=batch, fwd_out=outputs
        )
        if keys.ACTION_PROBS in outputs:
            # The old policy followed the first critic alone, and not the smaller of the two.
            costs = model.log_alpha.exp().detach() * outputs[keys.ACTION_LOG_PROBS]
            own = (
                (outputs[keys.ACTION_PROBS] * (costs - outputs[keys.QF_PREDS].detach()))
                .sum(-1)
                .mean()
            )
            loss = loss + own - running.replace_sac_loss(self, module_id, "policy_loss", own)
            self.metrics.log_value((module_id, "policy_loss"), own, window=1)
        return loss


def _outputs(model: SACTorchModel, batch: Batch, is_greedy: bool) -> dict[str, Any]:
    """What RLlib's loss reads."""

    def seen_by(network: SACTorchModel, column: str) -> Any:
        obs = model._boundary.converted("obs", batch[column])
        inputs = InputDict({"obs": obs}, len(batch[Columns.REWARDS]), set())
        return network(inputs, [], None)[0]

    target = model._own_target()
    now, following = seen_by(model, Columns.OBS), seen_by(model, Columns.NEXT_OBS)
    ahead, logits = seen_by(target, Columns.NEXT_OBS), model._as_logits(now)
    next_logits = model._as_logits(following)
    if isinstance(model.action_space, spaces.Discrete):
        critics, log_probs, next_log_probs = (
            model._critics(now, None),
            logits.log_softmax(-1),
            next_logits.log_softmax(-1),
        )
        return {
            keys.QF_PREDS: critics[0],
            keys.QF_TWIN_PREDS: critics[-1],
            keys.ACTION_PROBS: log_probs.exp(),
            keys.ACTION_LOG_PROBS: log_probs,
            keys.ACTION_PROBS_NEXT: next_log_probs.exp(),
            keys.ACTION_LOG_PROBS_NEXT: next_log_probs,
            keys.QF_TARGET_NEXT: torch.stack(target._critics(ahead, None)).amin(0),
        }

    def drawn(inputs: Tensor) -> tuple[Tensor, Tensor]:
        distribution = model.action_dist_cls.build(inputs, model)
        action = distribution.deterministic_sample() if is_greedy else distribution.sample()
        return action, distribution.logp(action)

    (action, logp), (next_action, next_logp) = drawn(logits), drawn(next_logits)
    critics = [x[:, 0] for x in model._critics(now, batch[Columns.ACTIONS].float())]
    return {
        keys.QF_PREDS: critics[0],
        keys.QF_TWIN_PREDS: critics[-1],
        "logp_resampled": logp,
        "logp_next_resampled": next_logp,
        "q_curr": torch.stack(model._critics(now, action)).amin(0)[:, 0],
        keys.QF_TARGET_NEXT: torch.stack(target._critics(ahead, next_action)).amin(0)[:, 0],
    }
