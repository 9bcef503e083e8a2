"""The values of an `Agent`'s decisions, at no cost to an agent that never asks for them."""

from __future__ import annotations

import copy
from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModule
from torch import Tensor

from rlmodule_rnn._util.nests import combine, map_leaves
from rlmodule_rnn.modules.actor_critic import RecurrentActorCritic
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.modules.history import HISTORY
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.modules.trunk import Trunk

#: A critic with a memory of its own catches up after so many steps, in one pass.
_LONGEST_BACKLOG = 256


def critic_of(module: RLModule) -> Any:
    """What computes values, once `module` has dropped its critic. None if nothing can."""
    if not isinstance(module, RecurrentModule):
        return module if isinstance(module, ValueFunctionAPI) else None
    if (
        not isinstance(module, RecurrentActorCritic)
        or module.inference_only
        or module.inputs.critic_leaves
    ):
        return None
    whole = copy.copy(module)
    whole._modules = dict(module._modules)
    return whole


class CriticMemory:
    """For one agent. It keeps the steps that a separate critic has yet to see."""

    def __init__(self, module: RecurrentActorCritic) -> None:
        self._module, self._backlog = module, list[Batch]()
        self._trunk: Trunk = module.critic or module.actor
        self.state = map_leaves(lambda x: x[None], self._trunk.initial_state())

    @classmethod
    def if_needed(cls, critic: object) -> CriticMemory | None:
        if isinstance(critic, RecurrentActorCritic) and critic.critic and critic.critic.has_state:
            return cls(critic)
        return None

    def note(self, step: Batch) -> None:
        """`step` has one row, and no time axis."""
        if len(self._backlog) == _LONGEST_BACKLOG:
            self.catch_up()
        self._backlog.append(step)

    def catch_up(self) -> Tensor | None:
        """Returns the value of the latest step, if there was any to see."""
        if not self._backlog:
            return None
        module, keys = self._module, self._backlog[0].keys() & {Columns.OBS, HISTORY}
        steps = {
            k: combine(lambda xs: torch.stack([*xs], 1), [x[k] for x in self._backlog])
            for k in keys
        }
        with torch.inference_mode():
            features, self.state = self._trunk(
                module.inputs.values(steps, 2), self.state, module.acting_head.dtype
            )
            self._backlog = []
            return module.values_from(features[:, -1], steps)
