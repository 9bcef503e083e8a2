"""RLlib's DQN and SAC losses, on the steps that count and no others.

Algorithm checkpoints name these classes by their module path.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.dqn.dqn_learner import ATOMS
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.core import Columns

from rlmodule_rnn._ray import running
from rlmodule_rnn.mends.advantages import Tensors
from rlmodule_rnn.mends.extra_losses import AddsExtraLosses
from rlmodule_rnn.mends.shared_layers import TakesTurns
from rlmodule_rnn.mends.value_scales import reward_scale_of
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.modules.soft_actor_critic import LEGAL_COUNT
from rlmodule_rnn.off_policy.ported_sac import TrainsPorts
from rlmodule_rnn.off_policy.replay import is_sequence_buffer
from rlmodule_rnn.ported.sac import SACTorchModel

_LOG_ALPHAS = "rlmodule_rnn_log_alphas"
_READ_BY_THE_LOSS = (Columns.ACTIONS, Columns.REWARDS, Columns.TERMINATEDS, "weights", "n_step")
#: Of the entropy of a uniform choice among the legal actions: what "auto" aims at, and the most
#: that a number may ask of a step.
_AUTO_SHARE, _HIGHEST_SHARE = 0.3, 0.98


class _OnRealSteps(AddsExtraLosses, TakesTurns):
    """Hands RLlib's loss one row for each step that is neither padding nor burn-in."""

    def configure_optimizers_for_module(
        self, module_id: str, config: AlgorithmConfig | None = None
    ) -> None:
        # The one hook that sees modules which are added later, too.
        super().configure_optimizers_for_module(module_id=module_id, config=config)
        module = self.module[module_id].unwrapped()
        if isinstance(module, BaseModule):
            module.has_own_learner = True
            self.prepare(module_id, module, config)

    def prepare(self, module_id: str, module: BaseModule, config: AlgorithmConfig) -> None:
        has_memory = module.is_stateful() or module.history_length
        if has_memory and not is_sequence_buffer(config.replay_buffer_config["type"]):
            raise ValueError(
                f"{type(module).__name__} reads earlier steps, which this replay buffer does not "
                'keep. Set `replay_buffer_config={"type": "EpisodeReplayBuffer"}`, and call '
                "`configure(config)` after that."
            )

    def compute_loss_for_module(
        self, *, module_id: str, config: AlgorithmConfig, batch: Tensors, fwd_out: dict[str, Any]
    ) -> torch.Tensor:
        module = self.module[module_id].unwrapped()
        if isinstance(module, BaseModule):
            steps = {key: batch[key] for key in _READ_BY_THE_LOSS}
            if Columns.LOSS_MASK in batch:
                counts = _steps_that_count(batch)
                steps = {key: x[counts] for key, x in steps.items()}
                fwd_out = {key: x if key == ATOMS else x[counts] for key, x in fwd_out.items()}
            steps[Columns.ACTIONS] = steps[Columns.ACTIONS] - module.first_action
            if scale := reward_scale_of(module):
                scale.add(steps[Columns.REWARDS])
                steps[Columns.REWARDS] = scale(steps[Columns.REWARDS])
            batch = steps
            self.before_loss(module_id, config, fwd_out)
        return super().compute_loss_for_module(
            module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
        )

    def before_loss(self, module_id: str, config: AlgorithmConfig, fwd_out: dict[str, Any]) -> None:
        pass


def _steps_that_count(batch: Tensors) -> torch.Tensor:
    is_real = batch[Columns.LOSS_MASK].bool()
    counts = is_real & (batch["weights"] > 0)
    # One of several learners may get only burn-in, whose weights make a loss of zero.
    return counts if counts.any() else is_real


class RecurrentDQNLearner(_OnRealSteps, DQNTorchLearner):
    def prepare(self, module_id: str, module: BaseModule, config: AlgorithmConfig) -> None:
        super().prepare(module_id, module, config)
        for _, optimizer in self.get_optimizers_for_module(module_id):
            for group in optimizer.param_groups:
                group["eps"] = config.adam_epsilon  # RLlib accepts the setting and ignores it.


class RecurrentSACLearner(_OnRealSteps, TrainsPorts, SACTorchLearner):
    def prepare(self, module_id: str, module: BaseModule, config: AlgorithmConfig) -> None:
        super().prepare(module_id, module, config)
        if not isinstance(module, SACTorchModel):
            refuse_unfit_actions(module.action_space, config)

    def compute_loss_for_module(
        self, *, module_id: str, config: AlgorithmConfig, batch: Tensors, fwd_out: dict[str, Any]
    ) -> torch.Tensor:
        if isinstance(self.module[module_id].unwrapped(), SACTorchModel):
            return self.loss_of_port(module_id, config, batch)
        return super().compute_loss_for_module(
            module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
        )

    def before_loss(self, module_id: str, config: AlgorithmConfig, fwd_out: dict[str, Any]) -> None:
        if LEGAL_COUNT in fwd_out:
            uniform = fwd_out[LEGAL_COUNT].log()
            if isinstance(config.target_entropy, Real):
                targets = (_HIGHEST_SHARE * uniform).clamp(max=float(config.target_entropy))
            else:
                targets = _AUTO_SHARE * uniform
            # The loss is linear in the target, so the mean does what one for each step would.
            self.target_entropy[module_id] = targets.mean()

    def extra_loss_added(self, module_id: str, loss: torch.Tensor) -> None:
        policy_loss = running.replace_sac_loss(self, module_id, "policy_loss", None)
        running.replace_sac_loss(self, module_id, "policy_loss", policy_loss + loss)

    # RLlib does not save the temperature, so a restored run would start over with the first one.

    def get_state(
        self, components: Collection[str] | None = None, **kwargs: object
    ) -> dict[str, Any]:
        state = super().get_state(components, **kwargs)
        if components is None:
            state[_LOG_ALPHAS] = {name: x.item() for name, x in self.curr_log_alpha.items()}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        for name, value in state.get(_LOG_ALPHAS, {}).items():
            self.curr_log_alpha[name].data.fill_(value)


def refuse_unfit_actions(space: spaces.Space | None, config: AlgorithmConfig) -> None:
    """SAC's settings that depend on the action space."""
    target = config.target_entropy
    if isinstance(space, spaces.Discrete) and isinstance(target, Real):
        highest = math.log(space.n)
        if not 0 < float(target) < highest:
            raise ValueError(
                f"`target_entropy={target}` cannot be reached: the entropy of {space} lies between "
                f'0 and {highest:.2f}. Choose a number between them, or "auto".'
            )
    if isinstance(space, spaces.Box) and not config.normalize_actions:
        if (space.low != -1).any() or (space.high != 1).any():
            raise ValueError(
                f"SAC's actions lie between -1 and 1, and with `normalize_actions=False` nothing "
                f"rescales them to {space}. Remove that setting."
            )
