"""A policy and a value function."""

from __future__ import annotations

from typing import Any

from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn.layers.heads import PolicyHead
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.options import ActorCriticOptions


# Checkpoints name this class by its module path, so it must stay importable from here.
class RecurrentActorCritic(RecurrentModule):
    spec_name, options_class = "recurrent_spec", ActorCriticOptions
    acting_layers, critic_trunks, critic_heads = ("actor", "pi"), ("critic",), ("vf",)
    options: ActorCriticOptions

    def build_layers(self) -> None:
        if "double_q" in self.model_config or "twin_q" in self.model_config:
            raise ValueError(
                "`recurrent_spec` has no Q values. Use `recurrent_q_spec` for DQN and "
                "`recurrent_sac_spec` for SAC."
            )
        self.actor = self.new_trunk()
        self.critic = None if self.options.vf_share_layers else self.new_trunk()
        self.pi = PolicyHead(self.action_space, self.options.head, self.options.free_log_std)
        self.vf = self.options.head.build(1)

    @property
    def _value_trunk(self) -> str:
        return "actor" if self.options.vf_share_layers else "critic"

    def _forward_train(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        if self.state_layout and _is_cut_by_rllibs_offline_reader(batch):
            raise ValueError(
                "RLlib hands over recorded steps without those before them, so the module would "
                "train without memory. Call `rlmodule_rnn.configure(config)` before building."
            )
        if Columns.NEXT_OBS in batch and Columns.VALUE_TARGETS not in batch:
            return {Columns.ACTION_DIST_INPUTS: self._logits(batch)}  # BC has no use for values.
        features, states = self.run_trunks(batch, *dict.fromkeys(["actor", self._value_trunk]))
        # Here and not in `compute_values`, since DDP tracks only what this pass uses.
        values = self.vf(features[-1]).squeeze(-1).float()
        return self.decision(batch, features[0], states) | {Columns.EMBEDDINGS: values}

    def compute_values(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        if embeddings is not None:
            return embeddings
        if self.inference_only:
            raise RuntimeError("This copy has no value head. Build it with `inference_only=False`.")
        (features,), _ = self.run_trunks(batch, self._value_trunk)
        return self.vf(features).squeeze(-1).float()


def _is_cut_by_rllibs_offline_reader(batch: Batch) -> bool:
    """Its buffer adds `n_step`, and it reads a table's rows as episodes of one step."""
    if Columns.NEXT_OBS not in batch or Columns.LOSS_MASK not in batch:
        return False
    later = batch[Columns.LOSS_MASK][:, 1:]
    return "n_step" in batch or (later.numel() > 0 and not later.any())
