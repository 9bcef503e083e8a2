"""`policy.model`: a port that answers the old calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from ray.rllib.core.rl_module import RLModule

from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.upgrade.members import view_as


class _CalledTheOldWay:
    """Goes before the class of a port, in a view of that port."""

    __slots__ = ()

    def __call__(
        self,
        input_dict: Mapping[str, Any],
        state: Sequence[Nest] | None = None,
        seq_lens: torch.Tensor | None = None,
    ) -> Any:
        return _as_module(self)(input_dict, state or [], seq_lens)

    def from_batch(self, train_batch: Mapping[str, Any], is_training: bool = True) -> Any:
        return self(train_batch)

    def value_function(self) -> Any:
        return _as_module(self).value_function()

    # A property, since a direct port has an attribute of this name.
    get_initial_state = property(lambda self: _as_module(self).initial_state_list)

    def __reduce_ex__(self, protocol: object) -> Any:
        return _itself, (_as_module(self),)


def _itself(module: RLModule) -> Any:
    return module


def _as_module(model: object) -> Any:
    return view_as(type(model).__bases__[-1], model)


def as_old_model(module: RLModule) -> Any:
    if not isinstance(module, PortedModule):
        return module
    return view_as(mixed(_CalledTheOldWay, type(module)), module)
