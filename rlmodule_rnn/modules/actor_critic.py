"""A policy and a value function."""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from torch import Tensor, nn

from rlmodule_rnn.cores.packed import Packing
from rlmodule_rnn.layers.heads import PolicyHead
from rlmodule_rnn.layers.scales import ValueScale
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.modules.packed_batches import packed
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.options import ActorCriticOptions


class _InformedValue(nn.Module):
    """Where the trunk is shared, what only the critic may see joins it after the core."""

    def __init__(self, options: ActorCriticOptions, leaves: list[Any]) -> None:
        super().__init__()
        self.encoder = options.build_encoder(leaves)
        shape = options.head._replace(hiddens=options.head.hiddens or [options.hidden_size])
        self.layers = shape.build(1, more_inputs=self.encoder.size)

    def forward(self, features: Tensor, values: list[Tensor]) -> Tensor:
        return self.layers(torch.cat([features, self.encoder(values, features.dtype)], -1))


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
        options, own = self.options, self.inputs.critic_leaves
        self.critic = None if options.vf_share_layers else self.new_trunk(for_critic=True)
        self.pi = self.structured_head(options.free_log_std) or PolicyHead(
            self.action_space, options.head, options.free_log_std
        )
        is_shared = options.vf_share_layers and own
        self.vf = _InformedValue(options, own) if is_shared else options.head.build(1)
        self.value_scale = ValueScale() if options.normalize_values else None

    def values_from(self, features: Tensor, batch: Batch) -> Tensor:
        if isinstance(self.vf, _InformedValue):
            seen = self.inputs.values(batch, features.ndim - 1, with_critics=True)
            outputs = self.vf(features, seen[self.actor.count :]).squeeze(-1).float()
        else:
            outputs = self.vf(features).squeeze(-1).float()
        return self.value_scale(outputs) if self.value_scale else outputs

    @property
    def _value_trunk(self) -> str:
        return "actor" if self.options.vf_share_layers else "critic"

    def _forward_train(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        self.check_train_batch(batch)
        if self.state_layout and _is_cut_by_rllibs_offline_reader(batch):
            raise ValueError(
                "RLlib hands over recorded steps without those before them, so the module would "
                "train without memory. Call `rlmodule_rnn.configure(config)` before building."
            )
        if Columns.NEXT_OBS in batch and Columns.VALUE_TARGETS not in batch:
            # BC has no use for values.
            return self.with_extra_loss({Columns.ACTION_DIST_INPUTS: self._logits(batch)}, batch)
        names = list(dict.fromkeys(["actor", self._value_trunk]))
        if not self.options.extra_loss and (packing := self._packing_for_heads(batch, names)):
            steps = packed(batch, packing)
            features, states = self._run_packed(steps, names, packing)
            outputs = self.decision(steps, features[0], states)
            return outputs | {
                Columns.ACTION_DIST_INPUTS: packing.unpack(outputs[Columns.ACTION_DIST_INPUTS]),
                Columns.EMBEDDINGS: packing.unpack(self.values_from(features[-1], steps)),
            }
        features, states = self.run_trunks(batch, *names)
        # Here and not in `compute_values`, since DDP tracks only what this pass uses.
        values = {Columns.EMBEDDINGS: self.values_from(features[-1], batch)}
        return self.with_extra_loss(
            self.decision(batch, features[0], states) | values, batch, features[0]
        )

    def compute_values(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        if embeddings is not None:
            return embeddings
        if self.inference_only:
            raise RuntimeError("This copy has no value head. Build it with `inference_only=False`.")
        if packing := self._packing_for_heads(batch, [self._value_trunk]):
            steps = packed(batch, packing)
            (features,), _ = self._run_packed(steps, [self._value_trunk], packing)
            return packing.unpack(self.values_from(features, steps))
        (features,), _ = self.run_trunks(batch, self._value_trunk)
        return self.values_from(features, batch)

    def _packing_for_heads(self, batch: Batch, names: list[str]) -> Packing | None:
        """The methods of a subclass expect a time axis."""
        return self.packing_of(batch, names) if type(self) is RecurrentActorCritic else None


def _is_cut_by_rllibs_offline_reader(batch: Batch) -> bool:
    """Its buffer adds `n_step`, and it reads a table's rows as episodes of one step."""
    if Columns.NEXT_OBS not in batch or Columns.LOSS_MASK not in batch:
        return False
    later = batch[Columns.LOSS_MASK][:, 1:]
    return "n_step" in batch or (later.numel() > 0 and not later.any())
