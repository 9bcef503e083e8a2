"""Mends the value targets of PPO and MARWIL on Ray before 2.56.

Those releases mark every bootstrap step as terminal, and take the value of a terminal step for
zero. So an episode that is cut or truncated gets no bootstrap value, and one that ends loses the
value of its last observation. With the marks one step later, their formula gives the usual targets.
"""

from __future__ import annotations

from typing import Any

from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns

from rlmodule_rnn._ray import RELEASE

NEED_MENDING = RELEASE < (2, 56)


class MendValueTargets(ConnectorV2):
    def __call__(self, *, batch: dict[str, Any], **kwargs: object) -> Any:
        if NEED_MENDING and Columns.LOSS_MASK in batch:
            ends = batch[Columns.TERMINATEDS]
            batch[Columns.TERMINATEDS] = {key: [False, *own[:-1]] for key, own in ends.items()}
            batch[Columns.TRUNCATEDS] = {
                key: [*[False] * (len(own) - 1), True] for key, own in ends.items()
            }
        return batch
