"""The user's loss on the core's features."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from torch import Tensor, nn

from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.options import Options

#: Among a module's train outputs and its results.
EXTRA_LOSS = "extra_loss"
#: In a train batch. Under RLlib's own name it would tell a module that it trains off-policy.
NEXT_OBS = "rlmodule_rnn_next_obs"
_READ = {
    "obs": Columns.OBS,
    "next_obs": NEXT_OBS,
    "actions": Columns.ACTIONS,
    "rewards": Columns.REWARDS,
}


class ExtraLoss(nn.Module):
    def __init__(
        self, options: Options, obs_space: spaces.Space, action_space: spaces.Space
    ) -> None:
        super().__init__()
        build: Any = options.extra_loss
        given = (int(options.hidden_size), obs_space, action_space)
        try:
            inspect.signature(build).bind(*given)
        except TypeError as error:
            raise ValueError(
                "`extra_loss` is built from (hidden_size, observation_space, action_space): "
                f"{error}."
            ) from None
        self.loss = build(*given)
        if not isinstance(self.loss, nn.Module):
            raise ValueError(f"`extra_loss` must make an nn.Module, not {self.loss!r}.")

    def forward(self, features: Tensor, batch: Batch) -> Tensor:
        if NEXT_OBS not in batch:
            raise ValueError(
                "`extra_loss` needs a connector and a learner that RLlib does not add. Call "
                "`rlmodule_rnn.configure(config)` before building the algorithm."
            )
        real = torch.ones(features.shape[:-1], dtype=torch.bool, device=features.device)
        for column in filter(batch.__contains__, (Columns.LOSS_MASK, "weights")):
            real = real & (batch[column] > 0)  # Burn-in has no weight.
        if not real.any():
            return sum((0 * p.sum() for p in self.parameters()), features.new_zeros(()))
        steps = {
            name: map_leaves(lambda x: x[real], batch[column]) for name, column in _READ.items()
        }
        loss = self.loss(features[real], steps)
        if not isinstance(loss, Tensor) or loss.shape not in ((), (int(real.sum()),)):
            shown = tuple(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise ValueError(
                f"{type(self.loss).__name__} must return one number, or one for each step, "
                f"not {shown}."
            )
        return loss.float().mean()
