"""Adds each module's `extra_loss` to the algorithm's. Checkpoints may name this class."""

from __future__ import annotations

from typing import Any

from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from rlmodule_rnn.modules.extra_loss import EXTRA_LOSS
from rlmodule_rnn.modules.recurrent import RecurrentModule


class AddsExtraLosses(TorchLearner):
    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> Any:
        extras = {
            name: outputs.pop(EXTRA_LOSS)
            for name, outputs in fwd_out.items()
            if EXTRA_LOSS in outputs and isinstance(self.module[name].unwrapped(), RecurrentModule)
        }
        losses = super().compute_losses(fwd_out=fwd_out, batch=batch)
        for name, extra in extras.items():
            losses[name] = losses[name] + extra
            self.metrics.log_value((name, EXTRA_LOSS), extra.item(), window=1)
            self.extra_loss_added(name, extra)
        return losses

    def extra_loss_added(self, module_id: str, loss: Tensor) -> None:
        """For a learner that does not take its gradients from the total."""
