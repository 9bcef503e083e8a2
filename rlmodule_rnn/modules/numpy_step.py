"""A rollout step of a library module on the CPU, from the kernels of its layers."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from torch import Tensor, nn

from rlmodule_rnn.modules.kernels import head_kernel, mask_kernel, trunk_kernel


class NumpyStep:
    def __init__(self, module: Any) -> None:
        self.layout, self.mask_key = module.state_layout, module.inputs.mask_key
        self.trunks = {name: trunk_kernel(trunk) for name, trunk in module.running_trunks().items()}
        self.head = head_kernel(module.acting_head)
        self.mask = module.mask and mask_kernel(module.mask)

    @classmethod
    def for_module(cls, module: nn.Module) -> NumpyStep | None:
        """None where the weights are not all plain float32 on the CPU."""
        weights = list(module.parameters())
        fits = all(
            type(w) is nn.Parameter and w.is_cpu and w.dtype is torch.float32 for w in weights
        )
        return cls(module) if fits else None

    def __call__(self, batch: Any, values: list[Tensor], has_time: bool) -> dict[str, Any]:
        arrays = [x.numpy()[:, 0] if has_time else x.numpy() for x in values]
        states, features = {}, []
        if self.layout:
            states = self.layout.unpack({k: _array(x) for k, x in batch[Columns.STATE_IN].items()})
        for name, trunk in self.trunks.items():
            y, states[name] = trunk(arrays, states.get(name, {}))
            features.append(y)
        logits = self.head(features[0])
        if self.mask:
            logits = self.mask(logits, batch[Columns.OBS][self.mask_key])
        outputs: dict[str, Any] = {
            Columns.ACTION_DIST_INPUTS: _tensor(logits[:, None] if has_time else logits)
        }
        if self.layout:
            outputs[Columns.STATE_OUT] = {
                k: _tensor(x) for k, x in self.layout.pack(states).items()
            }
        return outputs


def _tensor(x: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(x))  # Products come out in column order.


def _array(x: Tensor) -> np.ndarray:
    return (x if x.dtype is torch.float32 or not x.is_floating_point() else x.float()).numpy()
