"""Q values for DQN."""

from __future__ import annotations

from typing import Any

from gymnasium import spaces

from rlmodule_rnn.layers.heads import QHead
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.options import QOptions


# Checkpoints name this class by its module path, so it must stay importable from here.
class RecurrentQNetwork(RecurrentModule):
    spec_name, options_class = "recurrent_q_spec", QOptions
    acting_layers = ("trunk", "q")
    learns_q_values = True

    def build_layers(self) -> None:
        if not isinstance(self.action_space, spaces.Discrete):
            raise ValueError(
                f"DQN needs a Discrete action space, not {self.action_space}. Use "
                "`recurrent_sac_spec` for a Box, or `recurrent_spec` with PPO for any space."
            )
        self.trunk = self.new_trunk()
        dueling = self.model_config.get("dueling", True)
        self.q = self.structured_head(dueling=dueling) or QHead(
            int(self.action_space.n), self.options.head, dueling
        )

    def _forward_train(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        self.check_train_batch(batch)
        return self.with_extra_loss(super()._forward_train(batch, **kwargs), batch)
