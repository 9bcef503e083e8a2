"""A train batch without its padding, which is about half of it where episodes are short."""

from __future__ import annotations

from typing import Any

from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule
from torch import Tensor, nn

from rlmodule_rnn._util.eager import has_hooks, is_plain_array
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.cores import GRU
from rlmodule_rnn.cores.packed import Packing
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.modules.episode_rows import STARTS
from rlmodule_rnn.modules.history import HISTORY
from rlmodule_rnn.modules.trunk import Trunk

#: A column that a learner may add: how many steps of each row its loss reads.
TRAINED_LENS = "trained_lens"
#: With more real steps than this, an LSTM is as fast with the padding.
_FULL_ENOUGH = 0.75
#: A packed LSTM gives no `state_out`, which a loss of the user's gets from one narrower than this.
_WIDE = 128


def has_hooks_anywhere(module: nn.Module) -> bool:
    return any(map(has_hooks, module.modules()))


def packing_for(
    module: RLModule, trunks: list[Trunk], batch: Batch, shape: tuple[int, ...]
) -> Packing | None:
    """None where it would not pay, as on a GPU, or where a hook expects the batch's own shape."""
    given = batch.get(TRAINED_LENS, batch.get(Columns.SEQ_LENS))
    if STARTS in batch or len(shape) != 2 or not isinstance(given, Tensor):
        return None
    if not (all(trunk.can_run_packed for trunk in trunks) and is_plain_array(given)):
        return None
    lengths = given.long().numpy()
    if (
        lengths.shape != shape[:1]
        or not 0 < lengths.min(initial=1) <= lengths.max(initial=0) <= shape[1]
    ):
        return None
    pays = type(trunks[0].core) is GRU or (
        lengths.mean() < _FULL_ENOUGH * shape[1]
        and (module.has_stock_loss or trunks[0].width >= _WIDE)
    )
    if not pays or module.hooks_anywhere.of(module):
        return None
    return Packing(lengths, shape[1])


def packed(batch: Batch, packing: Packing) -> dict[str, Any]:
    """What trunks, heads and masks read of it."""
    steps = {key: batch[key] for key in (Columns.OBS, HISTORY) if key in batch}
    return map_leaves(packing.pack, steps) | {Columns.STATE_IN: batch[Columns.STATE_IN]}
