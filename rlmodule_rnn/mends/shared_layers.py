"""Ports of several policies that hold one layer, which each trains with its own optimizer."""

from __future__ import annotations

from typing import Any

from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from rlmodule_rnn._ray import running
from rlmodule_rnn.ported.module import PortedModule


class TakesTurns(TorchLearner):
    """RLlib would give each of those optimizers the sum of all the policies' gradients."""

    #: The modules that were looked at last, and whether any two of them share a parameter.
    _sharing: tuple[list[object], bool] = ([], False)

    def _update(self, batch: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if len(batch) < 2 or not self._share_a_layer(batch):
            return super()._update(batch, *args, **kwargs)
        results: tuple[dict[str, Any], ...] = ({}, {}, {})
        for name in batch:
            with running.only_optimizers_of(self, name):
                own = super()._update({name: batch[name]}, *args, **kwargs)
            for joined, part in zip(results, own, strict=True):
                joined.update(part)
        return results

    def _share_a_layer(self, batch: dict[str, Any]) -> bool:
        modules = [self.module[name].unwrapped() for name in batch]
        if modules != self._sharing[0]:
            ports = (module for module in modules if isinstance(module, PortedModule))
            ids = [id(parameter) for port in ports for parameter in port.parameters()]
            self._sharing = modules, len(set(ids)) < len(ids)
        return self._sharing[1]
