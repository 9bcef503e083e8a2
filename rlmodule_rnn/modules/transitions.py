"""A replayed batch as the two batches that a module reads: its steps, and those after them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.policy.sample_batch import SampleBatch
from torch import Tensor

from rlmodule_rnn._util.nests import combine, map_leaves
from rlmodule_rnn.modules.history import HISTORY, advanced, entries_of_step

_READ_AT_EACH_STEP = (Columns.OBS, Columns.NEXT_OBS, Columns.ACTIONS, Columns.REWARDS, HISTORY)


class Transitions:
    def __init__(self, module: RLModule, batch: Mapping[str, Any]) -> None:
        _refuse_rllibs_own_replay(module, batch)
        self._module = module
        self._has_time = Columns.STATE_IN in batch and module.is_stateful()
        #: With zeros as padding, whatever was there: even a masked NaN would spoil the gradient.
        self.current = {key: batch[key] for key in batch}
        if self._has_time and Columns.LOSS_MASK in batch:
            is_real = batch[Columns.LOSS_MASK].bool()
            for key in filter(batch.__contains__, _READ_AT_EACH_STEP):
                self.current[key] = map_leaves(lambda x: _only(x, is_real), batch[key])

    def following(self) -> dict[str, Any]:
        """The next observations. Pass each output that has a time axis through `aligned`.

        A sequence runs from its first step again, so each network reaches the second with a state
        of its own, and not with the one that older weights stored.
        """
        current = self.current
        columns = {Columns.OBS: current[Columns.NEXT_OBS]}
        if HISTORY in current:
            step = (current[key] for key in (Columns.OBS, Columns.ACTIONS, Columns.REWARDS))
            entries = entries_of_step(self._module, *step)
            columns[HISTORY] = advanced(current[HISTORY], entries, axis=1 + self._has_time)
        if not self._has_time:
            return columns
        columns = {
            key: combine(lambda pair: torch.cat([pair[0][:, :1], pair[1]], 1), [current[key], nest])
            for key, nest in columns.items()
        }
        if Columns.SEQ_LENS in current:
            columns[Columns.SEQ_LENS] = current[Columns.SEQ_LENS] + 1
        return columns | {Columns.STATE_IN: current[Columns.STATE_IN]}

    def aligned(self, output: Tensor) -> Tensor:
        return output[:, 1:] if self._has_time else output


def _only(x: Tensor, is_real: Tensor) -> Tensor:
    return x.masked_fill(~is_real.reshape(*is_real.shape, *[1] * (x.ndim - 2)), 0)


def _refuse_rllibs_own_replay(module: RLModule, batch: Mapping[str, Any]) -> None:
    if module.has_own_learner or not isinstance(batch, SampleBatch):
        return
    if module.is_stateful():
        reason = "RLlib's own replay would crash, or train this module without its memory"
    elif module.first_action:
        reason = f"RLlib's own loss misreads the actions of {module.action_space}"
    else:
        return
    raise ValueError(f"{reason}. Call `rlmodule_rnn.configure(config)` before building.")
