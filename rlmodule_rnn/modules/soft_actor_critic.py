"""A policy and one or two Q functions, for SAC. Its learner fixes the attributes' names."""

from __future__ import annotations

from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.algorithms.sac import sac_learner as keys
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import SampleBatch
from torch import Tensor, nn
from torch.func import functional_call

from rlmodule_rnn.layers.distributions import ActionDistribution, SquashedGaussian
from rlmodule_rnn.layers.heads import ActionValueHead, PolicyHead, QHead
from rlmodule_rnn.layers.structured_heads import ABSENT
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.modules.transitions import Transitions
from rlmodule_rnn.options import SACOptions

#: Among the train outputs for Discrete actions: how many are legal at each step.
LEGAL_COUNT = "legal_count"
#: Each critic's head, with the features that it reads.
_Critics = list[tuple[Any, Tensor]]

_PREDICTIONS = (keys.QF_PREDS, keys.QF_TWIN_PREDS)


# Checkpoints name this class by its module path, so it must stay importable from here.
class RecurrentSoftActorCritic(RecurrentModule):
    spec_name, options_class = "recurrent_sac_spec", SACOptions
    acting_layers = ("pi_encoder", "pi")
    critic_trunks, critic_heads = ("qf_encoder", "qf_twin_encoder"), ("qf", "qf_twin")
    options: SACOptions

    def build_layers(self) -> None:
        space = self.action_space
        self.is_discrete = isinstance(space, spaces.Discrete)
        if not self.is_discrete:
            if not (isinstance(space, spaces.Box) and space.is_bounded()):
                raise ValueError(
                    f"SAC needs a Discrete action space or a Box with finite bounds, not {space}. "
                    "`recurrent_spec` with PPO takes any space."
                )
            self.action_dist_cls = ActionDistribution.squashed(space)
        self.pi_encoder = self.new_trunk()
        self.pi = self.structured_head() or PolicyHead(
            space, self.options.head, self.options.free_log_std
        )
        self.qf_encoder, self.qf = self.new_trunk(for_critic=True), self._new_q_head()
        has_twin = self.model_config.get("twin_q", True)
        self.qf_twin_encoder = self.new_trunk(for_critic=True) if has_twin else None
        self.qf_twin = self._new_q_head() if has_twin else None

    def _new_q_head(self) -> nn.Module:
        size = int(spaces.flatdim(self.action_space))
        if self.is_discrete:
            return self.structured_head() or QHead(size, self.options.head, dueling=False)
        return ActionValueHead(size, self.options.head)

    def _critics(self, batch: Batch) -> _Critics:
        heads = [self.qf] if self.qf_twin is None else [self.qf, self.qf_twin]
        features, _ = self.run_trunks(batch, *self.critic_trunks[: len(heads)])
        return list(zip(heads, features, strict=True))

    def _forward_train(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        self.check_train_batch(batch)
        if self.is_discrete and not self.has_own_learner and isinstance(batch, SampleBatch):
            raise ValueError(
                "RLlib's own SAC aims at an entropy that no discrete policy has. Call "
                "`rlmodule_rnn.configure(config)` before building."
            )
        transitions = Transitions(self, batch)
        current, following = transitions.current, transitions.following()
        logits, critics = self._logits(current), self._critics(current)
        with torch.no_grad():
            next_logits = transitions.aligned(self._logits(following))
            targets = [
                (q, transitions.aligned(x)) for q, x in self._own_target()._critics(following)
            ]
        if self.is_discrete:
            values = [q.of(x, current[Columns.OBS]) for q, x in critics]
            ahead = [q.of(x, current[Columns.NEXT_OBS]) for q, x in targets]
            outputs = _discrete(logits, values, next_logits, ahead)
        else:
            outputs = _continuous(logits, critics, next_logits, targets, current[Columns.ACTIONS])
        return self.with_extra_loss(outputs | {Columns.ACTION_DIST_INPUTS: logits}, batch)


def _smallest(values: list[Tensor]) -> Tensor:
    return torch.stack(values).amin(0)


def _probabilities(logits: Tensor) -> tuple[Tensor, Tensor]:
    """And their logarithms, which are 0 for illegal actions so that products stay finite."""
    log_probs = logits.log_softmax(-1)
    return log_probs.exp(), log_probs.masked_fill(logits <= ABSENT, 0.0)


def _discrete(
    logits: Tensor, values: list[Tensor], next_logits: Tensor, targets: list[Tensor]
) -> dict[str, Any]:
    values, targets = ([x.masked_fill(x == ABSENT, 0.0) for x in own] for own in (values, targets))
    # RLlib's loss reads the twin's even where there is none.
    outputs = dict(zip(_PREDICTIONS, (values[0], values[-1]), strict=True))
    outputs[keys.ACTION_PROBS], outputs[keys.ACTION_LOG_PROBS] = _probabilities(logits)
    outputs[keys.ACTION_PROBS_NEXT], outputs[keys.ACTION_LOG_PROBS_NEXT] = _probabilities(
        next_logits
    )
    outputs[keys.QF_TARGET_NEXT] = _smallest(targets)
    return outputs | {LEGAL_COUNT: (logits > ABSENT).sum(-1).clamp(min=1)}


def _continuous(
    logits: Tensor, critics: _Critics, next_logits: Tensor, targets: _Critics, taken: Tensor
) -> dict[str, Any]:
    taken = taken.reshape(*logits.shape[:-1], -1)
    outputs = {key: head(x, taken) for key, (head, x) in zip(_PREDICTIONS, critics, strict=False)}
    action, outputs["logp_resampled"] = SquashedGaussian(logits).sample_with_logp()
    # The policy's loss must reach the policy through the action, and leave the critics alone.
    outputs["q_curr"] = _smallest(
        [functional_call(head, head.state_dict(), (x.detach(), action)) for head, x in critics]
    )
    action, outputs["logp_next_resampled"] = SquashedGaussian(next_logits).sample_with_logp()
    outputs[keys.QF_TARGET_NEXT] = _smallest([head(x, action) for head, x in targets])
    return outputs
