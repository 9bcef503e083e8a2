"""PPO's advantages, standardised over the steps that are trained on.

RLlib adds a bootstrap step to each piece of an episode, and counts those in the mean and the
spread. Their advantage is about minus their value, so a good critic drowns the real ones.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core import Columns
from ray.rllib.core.rl_module import MultiRLModule, RLModule
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.postprocessing.value_predictions import compute_value_targets
from torch import Tensor

from rlmodule_rnn._old_stack.table import CLIPS_VALUE_CHANGES
from rlmodule_rnn.mends.value_scales import value_scale_of
from rlmodule_rnn.policies.trajectories import POSTPROCESSED

#: The columns of a train batch, or of a module's outputs.
Tensors = dict[str, Tensor]

_READ = (Columns.REWARDS, Columns.TERMINATEDS, Columns.TRUNCATEDS, Columns.LOSS_MASK)


def without_padding(columns: Tensors) -> Tensor:
    """True at each step of a train batch, bootstrap steps included."""
    mask = columns[Columns.LOSS_MASK]
    if mask.ndim == 1:
        return torch.ones_like(mask, dtype=torch.bool)
    places = torch.arange(mask.shape[1], device=mask.device)
    return places < torch.as_tensor(columns[Columns.SEQ_LENS], device=mask.device)[:, None]


class EstimateAdvantages(GeneralAdvantageEstimation):
    """It also reads each module's own `gamma` and `lambda_`, which RLlib ignores."""

    #: The learner's, which changes as modules are added.
    config: Any = None

    def __call__(
        self, *, rl_module: MultiRLModule, batch: dict[str, Tensors], **kwargs: object
    ) -> Any:
        # In the order of the modules, which may draw random numbers.
        for name in filter(batch.__contains__, rl_module.keys()):
            module = rl_module[name].unwrapped()
            if POSTPROCESSED in batch[name]:
                batch[name].update(_standardised(batch[name]))
            elif isinstance(module, ValueFunctionAPI):
                config = self.config.get_config_for_module(name)
                batch[name].update(_estimates(module, batch[name], config))
        return batch


def _standardised(columns: dict[str, Any]) -> dict[str, Tensor]:
    """An old policy has made the estimates itself."""
    own = columns[POSTPROCESSED]
    if Columns.ADVANTAGES in own:
        advantages = own[Columns.ADVANTAGES]
        trained = advantages[columns[Columns.LOSS_MASK].bool()]
        spread = trained.std(correction=0).clamp(min=1e-4)
        own[Columns.ADVANTAGES] = (advantages - trained.mean()) / spread
    return {key: own[key] for key in (Columns.ADVANTAGES, Columns.VALUE_TARGETS) if key in own}


def _estimates(
    module: RLModule, columns: dict[str, Any], config: AlgorithmConfig
) -> dict[str, Tensor]:
    with torch.no_grad():
        padded = module.compute_values(columns)
    kept = without_padding(columns).cpu().numpy()
    values, rewards, terminateds, truncateds, is_trained = (
        convert_to_numpy(x)[kept] for x in (padded, *(columns[key] for key in _READ))
    )
    targets = compute_value_targets(
        values, rewards, terminateds, truncateds, config.gamma, config.lambda_
    )
    gaps = targets - values
    trained = gaps[is_trained.astype(bool)] if is_trained.any() else gaps
    least = 1e-4
    if scale := value_scale_of(module):
        scale.add(torch.from_numpy(targets[is_trained.astype(bool)]))
        least *= scale.spread or 1.0
    both = np.zeros((2, *kept.shape), np.float32)
    both[:, kept] = is_trained * (gaps - trained.mean()) / max(least, trained.std()), targets
    advantages, value_targets = torch.from_numpy(both).to(padded.device)
    found = {Columns.ADVANTAGES: advantages, Columns.VALUE_TARGETS: value_targets}
    if getattr(config, CLIPS_VALUE_CHANGES, False):
        found[Columns.VF_PREDS] = padded
    return found
