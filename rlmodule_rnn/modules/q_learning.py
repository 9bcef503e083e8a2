"""Makes DQN's module of any whose `_forward` gives Q values as its action distribution's inputs.

A masked action has a hugely negative value. For a distributional loss, `_forward` also gives
`qf_logits`, and each row's `atoms`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.dqn import dqn_learner as keys
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule
from torch import Tensor

from rlmodule_rnn.modules.transitions import Transitions

#: Legacy models mask with anything from -1e8 down. No learned value gets that far.
MASKED = -1e7
#: DQN's default, for a module that no config has built.
_EPSILON = ((0, 1.0), (10_000, 0.05))


def _epsilon(model_config: Mapping[str, Any], env_steps: int | None) -> float:
    """Without a count of steps, as after training, the schedule has ended."""
    schedule = model_config.get("epsilon", _EPSILON)
    if not isinstance(schedule, (list, tuple)):
        return float(schedule)
    steps, values = zip(*schedule, strict=True)
    return float(values[-1] if env_steps is None else np.interp(env_steps, steps, values))


def _is_legal(q: Tensor) -> Tensor:
    best = q.amax(-1, keepdim=True)
    return (q >= best + MASKED) | (q == best)


def probabilities(module: RLModule, q: Tensor) -> Tensor:
    """Those of `add_actions` when it explores, after training."""
    epsilon, is_legal = _epsilon(module.model_config, None), _is_legal(q)
    is_best = torch.nn.functional.one_hot(q.argmax(-1), q.shape[-1])
    return (1 - epsilon) * is_best + epsilon * is_legal / is_legal.sum(-1, keepdim=True)


def add_actions(
    module: RLModule, outputs: dict[str, Any], explore: bool, env_steps: int | None
) -> None:
    """The best action or, for each env with probability `epsilon`, any legal one."""
    outputs.pop(keys.QF_LOGITS, None)
    outputs.pop(keys.ATOMS, None)
    q = outputs[Columns.ACTION_DIST_INPUTS]
    actions = q.argmax(-1)
    if explore:
        epsilon = _epsilon(module.model_config, env_steps)
        drawn = torch.rand(q.shape, device=q.device).masked_fill(~_is_legal(q), -1).argmax(-1)
        actions = torch.where(torch.rand(actions.shape, device=q.device) < epsilon, drawn, actions)
    outputs[Columns.ACTIONS] = actions + module.first_action


def train_outputs(module: RLModule, target: RLModule, batch: Mapping[str, Any]) -> dict[str, Any]:
    """What RLlib's DQN loss reads."""
    transitions = Transitions(module, batch)
    following = transitions.following()
    now = module._forward(transitions.current)
    outputs = {keys.QF_PREDS: now[Columns.ACTION_DIST_INPUTS]}

    def next_values(later: dict[str, Any]) -> Tensor:
        q = transitions.aligned(later[Columns.ACTION_DIST_INPUTS])
        # A final observation may allow nothing, and a mask's value is no estimate of a return.
        return torch.where((q > MASKED).any(-1, keepdim=True), q, 0.0)

    with torch.no_grad():
        later = target._forward(following)
        outputs[keys.QF_TARGET_NEXT_PREDS] = next_values(later)
        if module.model_config.get("double_q", True):
            outputs[keys.QF_NEXT_PREDS] = next_values(module._forward(following))
    if keys.QF_LOGITS in now:
        outputs |= {
            keys.ATOMS: now[keys.ATOMS][0],
            keys.QF_LOGITS: now[keys.QF_LOGITS],
            keys.QF_PROBS: now[keys.QF_LOGITS].softmax(-1),
            keys.QF_TARGET_NEXT_PROBS: transitions.aligned(later[keys.QF_LOGITS]).softmax(-1),
        }
    return outputs
