"""What the library's modules share: trunks that remember, then one head and the mask."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, ClassVar

from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import InferenceOnlyAPI
from torch import Tensor

from rlmodule_rnn._util.eager import Derived, is_plain_array, layers_run_plainly
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn._util.spaces import leading_shape
from rlmodule_rnn.cores.packed import Packing
from rlmodule_rnn.layers.action_parts import ActionParts
from rlmodule_rnn.layers.dependent import distribution_for, mask_for
from rlmodule_rnn.layers.scales import RewardScale
from rlmodule_rnn.layers.structured_heads import StructuredHead
from rlmodule_rnn.modules.base import BaseModule, Batch, missing_state
from rlmodule_rnn.modules.episode_rows import STARTS, EpisodeRows
from rlmodule_rnn.modules.extra_loss import EXTRA_LOSS, ExtraLoss
from rlmodule_rnn.modules.inputs import NORMALIZED, Inputs
from rlmodule_rnn.modules.numpy_step import NumpyStep
from rlmodule_rnn.modules.packed_batches import has_hooks_anywhere, packed, packing_for
from rlmodule_rnn.modules.state import StateLayout
from rlmodule_rnn.modules.trunk import Trunk
from rlmodule_rnn.options import IN_SHORT_ROWS, Options, as_drawn


class RecurrentModule(BaseModule, InferenceOnlyAPI):
    """`build_layers` sets the attributes that the class variables name; a critic may be None."""

    #: The function that makes its spec.
    spec_name: ClassVar[str]
    options_class: ClassVar[type[Options]]
    #: The trunk and the head that choose actions.
    acting_layers: ClassVar[tuple[str, str]]
    critic_trunks: ClassVar[tuple[str, ...]] = ()
    critic_heads: ClassVar[tuple[str, ...]] = ()

    model_config: dict[str, Any]

    def build_layers(self) -> None:
        raise NotImplementedError

    def setup(self) -> None:
        given = as_drawn(self.model_config or {})
        self.options = self.options_class.of(given)
        # RLlib reads this one from here.
        length = self.options.max_seq_len
        self.model_config = given | ({"max_seq_len": length} if length else IN_SHORT_ROWS)
        self.inputs = Inputs(self.observation_space, self.action_space, self.options, given)
        self.reward_scale = RewardScale() if self.options.normalize_values else None
        self.inputs.reward_scale = self.reward_scale
        self.history_length = self.inputs.history_length
        depends_on = getattr(self.options, "depends_on", None)
        self.action_dist_cls = distribution_for(self.action_space, depends_on)
        if isinstance(self.action_space, spaces.Discrete):
            self.first_action = int(self.action_space.start)
        self.build_layers()
        key = self.inputs.mask_key
        self.mask = (
            mask_for(self.action_space, self.observation_space[key], key, depends_on)
            if key
            else None
        )
        if self.options.extra_loss:
            # On the trunk, whose optimizer then covers it under every algorithm.
            getattr(self, self.acting_layers[0]).extra_loss = ExtraLoss(
                self.options, self.observation_space, self.action_space
            )
        self.state_layout = StateLayout(self._initial_states())
        self._numpy_step = Derived(NumpyStep.for_module)
        self.hooks_anywhere = Derived(has_hooks_anywhere)

    def new_trunk(self, for_critic: bool = False) -> Trunk:
        return Trunk(self.inputs.leaves + self.inputs.critic_leaves * for_critic, self.options)

    def structured_head(self, free_log_std: bool = False, dueling: bool = False) -> Any:
        """None where no option asks for one."""
        depends_on = getattr(self.options, "depends_on", None)
        if not (depends_on or self.inputs.pointers):
            return None
        parts, pointers = ActionParts(self.action_space, depends_on), {}
        for name, entities in self.inputs.pointers.items():
            pointers[position := parts.choice(name, "pointers")] = entities
            if (count := parts.heads[position].width) != entities.shape[0]:
                raise ValueError(
                    f"`pointers` has {'the action' if name is None else repr(name)} choose among "
                    f"the {entities.shape[0]} rows of {entities.rows[0]!r}, but it has {count} "
                    "choices."
                )
        return StructuredHead(parts, pointers, self.options.head, free_log_std, dueling)

    def with_extra_loss(
        self, outputs: dict[str, Any], batch: Batch, features: Tensor | None = None
    ) -> dict[str, Any]:
        """`features` are the acting trunk's, if they are at hand."""
        if not self.options.extra_loss:
            return outputs
        name = self.acting_layers[0]
        features = self.run_trunks(batch, name)[0][0] if features is None else features
        return outputs | {EXTRA_LOSS: getattr(self, name).extra_loss(features, batch)}

    def running_trunks(self) -> dict[str, Trunk]:
        """Those of a rollout step, the acting one first.

        A critic with memory is among them, because its training starts from its stored state.
        """
        name = self.acting_layers[0]
        trunks = {name: getattr(self, name)}
        for critic in self.critic_trunks if trunks[name].has_state else ():
            if (trunk := getattr(self, critic, None)) is not None:
                trunks[critic] = trunk
        return trunks

    @property
    def acting_head(self) -> Any:
        return getattr(self, self.acting_layers[1])

    def get_non_inference_attributes(self) -> list[str]:
        idle = [name for name in self.critic_trunks if name not in self.running_trunks()]
        return [name for name in (*self.critic_heads, *idle) if getattr(self, name, True)]

    def drop_critic(self) -> None:
        """Keep only what acting needs, for good. The state then has no part for a critic."""
        self.inference_only = True
        for name in (*self.critic_trunks, *self.critic_heads):
            setattr(self, name, None)
        self.state_layout = StateLayout(self._initial_states())

    def _initial_states(self) -> dict[str, Any]:
        return {name: trunk.initial_state() for name, trunk in self.running_trunks().items()}

    def get_initial_state(self) -> dict[str, Any]:
        if not self.state_layout:
            return {}
        if all(trunk.starts_from_zeros for trunk in self.running_trunks().values()):
            return self.state_layout.zeros()  # RLlib asks whenever an episode starts.
        row = self.state_layout.pack(map_leaves(lambda x: x[None], self._initial_states()))
        return {key: x[0] for key, x in row.items()}

    def is_stateful(self) -> bool:
        # RLlib asks at every step, and would make an initial state to find out.
        return bool(self.state_layout)

    def _inputs_of(
        self, batch: Batch, names: Collection[str]
    ) -> tuple[list[Tensor], tuple[int, ...]]:
        """What the trunks read, and the batch's leading axes."""
        leading = leading_shape(self.inputs.space, batch[Columns.OBS])
        if self.state_layout and Columns.STATE_IN not in batch:
            raise missing_state("This module")
        with_critics = bool(self.inputs.critic_leaves) and any(
            x in self.critic_trunks for x in names
        )
        return self.inputs.values(batch, len(leading), with_critics), leading

    def run_trunks(self, batch: Batch, *names: str) -> tuple[list[Tensor], dict[str, Any]]:
        """Each one's features, and its new state, which may be None where padding was skipped."""
        if packing := self.packing_of(batch, names):
            features, states = self._run_packed(packed(batch, packing), names, packing)
            return list(map(packing.unpack, features)), states
        values, _ = self._inputs_of(batch, names)
        if STARTS in batch:
            return self._run_episodes(batch, names, values), dict.fromkeys(names)
        return self._run_trunks(batch, names, values)

    def packing_of(self, batch: Batch, names: Iterable[str]) -> Packing | None:
        if not (self.state_layout and Columns.STATE_IN in batch):
            return None
        shape = leading_shape(self.inputs.space, batch[Columns.OBS])
        return packing_for(self, [getattr(self, name) for name in names], batch, shape)

    def _run_packed(
        self, batch: Batch, names: Collection[str], packing: Packing
    ) -> tuple[list[Tensor], dict[str, Any]]:
        values, _ = self._inputs_of(batch, names)
        return self._each_trunk(batch, names, values, partial(Trunk.run_packed, packing=packing))

    def _run_episodes(
        self, batch: Batch, names: Iterable[str], values: list[Tensor]
    ) -> list[Tensor]:
        rows, dtype = EpisodeRows(batch[STARTS], batch[Columns.SEQ_LENS]), self.acting_head.dtype
        states = self.state_layout.unpack(batch[Columns.STATE_IN])
        return [rows.through(getattr(self, name), values, states[name], dtype) for name in names]

    def check_train_batch(self, batch: Batch) -> None:
        """For `_forward_train`, since before Ray 2.55 a learner does not call `forward_train`."""
        if Columns.ADVANTAGES in batch or Columns.ACTION_LOGP in batch:
            lacks = {
                "normalize_values": self.reward_scale and not self.has_own_learner,
                "max_seq_len=None": self.state_layout
                and not (self.options.max_seq_len or STARTS in batch),
            }
            if option := next(filter(lacks.get, lacks), None):
                raise ValueError(
                    f"`{option}` needs a learner that RLlib does not add. Call "
                    "`rlmodule_rnn.configure(config)` last, with such a spec on the config."
                )

    def _run_trunks(
        self, batch: Batch, names: Iterable[str], values: list[Tensor]
    ) -> tuple[list[Tensor], dict[str, Any]]:
        dtype = self.acting_head.dtype
        return self._each_trunk(batch, names, values, lambda trunk, *given: trunk(*given, dtype))

    def _each_trunk(
        self, batch: Batch, names: Iterable[str], values: list[Tensor], run: Callable[..., Any]
    ) -> tuple[list[Tensor], dict[str, Any]]:
        states = self.state_layout.unpack(batch[Columns.STATE_IN]) if self.state_layout else {}
        features, new_states = [], {}
        for name in names:
            trunk = getattr(self, name)
            y, new_states[name] = run(trunk, values[: trunk.count], states.get(name, {}))
            features.append(y)
        return features, new_states

    def masked(self, logits: Tensor, batch: Batch) -> Tensor:
        if self.mask is None:
            return logits
        return self.mask(logits, batch[Columns.OBS][self.mask.key])

    def _logits(self, batch: Batch) -> Tensor:
        (features,), _ = self.run_trunks(batch, self.acting_layers[0])
        return self.masked(self.acting_head.of(features, batch[Columns.OBS]), batch)

    def decision(self, batch: Batch, features: Tensor, states: dict[str, Any]) -> dict[str, Any]:
        outputs: dict[str, Any] = {
            Columns.ACTION_DIST_INPUTS: self.masked(
                self.acting_head.of(features, batch[Columns.OBS]), batch
            )
        }
        if self.state_layout and None not in states.values():
            outputs[Columns.STATE_OUT] = self.state_layout.pack(states)
        return outputs

    def _overrides(self, method: str) -> bool:
        """The NumPy step would skip it."""
        return getattr(getattr(self, method), "__func__", None) is not vars(RecurrentModule)[method]

    def _forward(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        if self._overrides("run_trunks"):
            features, states = self.run_trunks(batch, *self.running_trunks())
            return self.decision(batch, features[0], states)
        trunks = self.running_trunks()
        values, leading = self._inputs_of(batch, trunks)
        is_stock = not any(map(self._overrides, ("_run_trunks", "masked", "decision")))
        if is_stock and layers_run_plainly() and leading[1:] in ((), (1,)):
            if all(map(is_plain_array, values)) and (step := self._numpy_step.of(self)):
                return step(batch, values, has_time=len(leading) == 2)
        features, states = self._run_trunks(batch, trunks, values)
        return self.decision(batch, features[0], states)

    def check_rollout_batch(self, batch: Batch) -> None:
        if self.options.normalize_observations and NORMALIZED not in batch:
            raise ValueError(
                "`normalize_observations` needs a connector that RLlib does not add. Call "
                "`rlmodule_rnn.configure(config)` before building the algorithm."
            )

    def compute_values(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        raise ValueError(
            f"The module of `{self.spec_name}` has no value function. For PPO, APPO, IMPALA and "
            "MARWIL, use `recurrent_spec`."
        )
