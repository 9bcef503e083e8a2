"""The base class of ported models."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar

import torch
from gymnasium.spaces import Space
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.policy.sample_batch import SampleBatch
from torch import Tensor, nn

from rlmodule_rnn._util.nests import Nest, map_leaves
from rlmodule_rnn.modules.base import BaseModule, Batch, eval_mode
from rlmodule_rnn.ported import construction
from rlmodule_rnn.ported.adapter import direct
from rlmodule_rnn.ported.adapter.boundary import state_as_dict
from rlmodule_rnn.ported.adapter.forms import FORWARD, SETUP, Form, announce_delegation
from rlmodule_rnn.ported.adapter.unregistered import Unregistered, registered_part
from rlmodule_rnn.ported.defaults import ModelConfig
from rlmodule_rnn.ported.layers import add_time_dimension
from rlmodule_rnn.ported.views import InputDict, SeqLens, State, ViewRequirement

T = TypeVar("T")

#: `migrate` puts this before a legacy attribute whose name an RLModule has too.
_RENAMED = "legacy_"
_ASKING_ITS_MIXIN: ContextVar[object] = ContextVar("asking_its_mixin", default=None)


class PortedModule(BaseModule, metaclass=construction.TwoConstructors):
    """A TorchRLModule with the old stack's defaults, preprocessing and constructor arguments.

    Built by RLlib, it is an RLModule. Built with the old five arguments, as a part of another
    model, it is called the old way: `part(input_dict, state, seq_lens)`.
    """

    #: False where `nn.Module` came first among the bases, so `forward` got only the flat "obs".
    restores_observations = True
    #: The form of `setup` and of `_forward`. None leaves it to be found out.
    setup_form: Form | None = None
    forward_form: Form | None = None
    model_config: Any
    #: Whether the boundary calls the class's own `_forward`, with raw observations.
    _is_direct = False
    _has_time_axis = False
    #: Set by a learner that calls `custom_loss`.
    _has_old_loss = False
    #: None in a part of another model.
    _unregistered: Unregistered | None = None

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        # A mixin that other code shares is not rewritten, so its state is under the old name.
        for base in cls.__mro__:
            if "initial_state_list" in vars(base):
                break
            if _is_mixin_with_state(base):
                cls.initial_state_list = _state_of_mixin  # type: ignore[method-assign]
                break

    @cached_property
    def _has_direct_setup(self) -> bool:
        return SETUP.is_direct(self)

    @cached_property
    def _has_direct_forward(self) -> bool:
        return FORWARD.is_direct(self)

    # What the direct form calls.

    @cached_property
    def num_outputs(self) -> Any:
        """The number of logits that the action distribution takes."""
        return construction.logits_width(self)

    def obs_from(self, batch: Batch) -> Any:
        """The old `input_dict["obs"]`: discrete parts are one-hot, nested parts float."""
        return direct.preprocessed(self, batch)["obs"]

    def flat_obs_from(self, batch: Batch) -> Any:
        """The old `input_dict["obs_flat"]`: one vector for each step."""
        return direct.preprocessed(self, batch)["obs_flat"]

    def fold_time(self, x: Nest) -> Any:
        """`[B, T, ...]` as `[B*T, ...]`, in any nesting. Without state there is no time axis."""
        if not self._has_time_axis:
            return x
        return map_leaves(lambda leaf: leaf.flatten(0, 1), x)

    def as_state_out(self, batch: Batch, state: State) -> dict[str, Any]:
        """A list of tensors under the keys of the state that came in. An empty one keeps that."""
        old = batch[Columns.STATE_IN]
        if not old or not len(state):
            return old
        if len(state) != len(old):
            raise ValueError(
                f"{type(self).__name__} took {len(old)} state tensors and returned {len(state)}."
            )
        return dict(zip(old, state, strict=True))

    def input_dict_from(self, batch: Batch) -> InputDict:
        """The whole old `input_dict`, in rows of `[B*T, ...]`, to hand to a nested model."""
        return direct.as_input_dict(self, batch)

    def run_parent(
        self, forward: Callable[..., Any], input_dict: Batch, state: State, seq_lens: SeqLens
    ) -> tuple[Tensor, State]:
        """Call a parent's `_forward` the old way, with rows and a list of state."""
        has_time_axis = self._has_time_axis
        result = direct.as_legacy_forward(self, input_dict, state, seq_lens, forward)
        self.__dict__["_has_time_axis"] = has_time_axis
        return result

    def last_embeddings(self) -> Any:
        """Of a nested model: what `values_from` needs of the call that was just made."""
        return direct.LastCall(self)

    def values_from(self, embeddings: Any) -> Tensor:
        return embeddings.values()

    # What the general form calls.

    def run_init(self) -> None:
        """Call `__init__` with the arguments that the old stack would have passed."""
        announce_delegation(self)
        if not self._has_direct_setup:
            construction.build_as_rlmodule(self)
        elif SETUP.has_legacy_method(self):
            raise SETUP.unexpected_delegation(self)

    def state_as_dict(self, state: list[Any]) -> dict[str, Tensor]:
        """A legacy state list as the dict that an RLModule has."""
        return state_as_dict(state)

    def run_forward(self, batch: Batch) -> dict[str, Any]:
        """Preprocess `batch`, call `forward` and name the results. Values are the embeddings."""
        announce_delegation(self)
        if self._is_direct or isinstance(batch, direct.OwnBatch):
            raise FORWARD.unexpected_delegation(self)
        return self._boundary.run(self, batch, with_values=torch.is_grad_enabled())

    def run_value_function(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """The values of `batch` itself, never those that an earlier call left behind."""
        if embeddings is not None:
            return embeddings
        # The old stack took the values for its advantages from rollouts, in eval mode.
        with eval_mode(self):
            return self._boundary.values(self, batch)

    def forward_train(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        is_lost = not self._has_old_loss and construction.has_own(self, "custom_loss")
        if is_lost and isinstance(batch, SampleBatch):
            warnings.warn(
                f"This learner never calls {type(self).__name__}.custom_loss. PPO, APPO, IMPALA "
                "and PG do, after `rlmodule_rnn.configure(config)`. Otherwise add that term in a "
                "Learner's `compute_loss_for_module`, and delete the method.",
                stacklevel=2,
            )
        return super().forward_train(batch, **kwargs)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # The legacy constructor may have edited or replaced the attributes.
        return (), dict(getattr(self, "_rllib_arguments", super().get_ctor_args_and_kwargs()[1]))

    # What is outside `state_dict` travels with the weights.

    def get_state(self, *args: object, **kwargs: object) -> dict[str, Any]:
        state = super().get_state(*args, **kwargs)
        if self._unregistered:
            state.update(self._unregistered.get_state(self))
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(registered_part(state))
        for module in (self, *self._target_network) if self._unregistered else ():
            module._unregistered.set_state(module, state)

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        # RLlib asks in order to update the targets, which it does through `state_dict` alone.
        if self._unregistered:
            for target in self._target_network:
                target._unregistered.set_state(target, self._unregistered.get_state(self))
        return super().get_target_network_pairs()

    # Generated classes spell these out; the built-in networks inherit them.

    def setup(self) -> None:
        self.run_init()

    def get_initial_state(self) -> dict[str, Tensor]:
        return self.state_as_dict(self.initial_state_list())

    def _forward(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        return self.run_forward(batch)

    def compute_values(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        if self._is_direct:
            raise NotImplementedError(f"{type(self).__name__} does not define `compute_values`.")
        return self.run_value_function(batch, embeddings)

    # What legacy code expects of its base class.

    def __init__(
        self,
        obs_space: Space | None = None,
        action_space: Space | None = None,
        num_outputs: int | None = None,
        model_config: ModelConfig | None = None,
        name: str | None = None,
        framework: str = "torch",
    ) -> None:
        # Without arguments, the call was meant for nn.Module, whose constructor has run.
        if any(x is not None for x in (obs_space, action_space, num_outputs, model_config, name)):
            self._remember(obs_space, action_space, num_outputs, model_config or {}, name)

    def _remember(
        self,
        obs_space: Space | None,
        action_space: Space | None,
        num_outputs: int | None,
        model_config: ModelConfig,
        name: str | None,
    ) -> None:
        self.__dict__.update(
            obs_space=obs_space,
            action_space=action_space,
            legacy_action_space=action_space,
            num_outputs=num_outputs,
            model_config=model_config,
            legacy_model_config=model_config,
            name=name or "default_model",
            time_major=model_config.get("_time_major"),
            view_requirements={"obs": ViewRequirement(space=obs_space)},
            tower_stats={},
            _last_output=None,
        )

    def __call__(self, input_dict: Batch, *args: Any, **kwargs: Any) -> Any:
        legacy_call = (
            args or kwargs.keys() & {"state", "seq_lens"} or isinstance(input_dict, InputDict)
        )
        if "_rllib_arguments" in vars(self) and not legacy_call:
            return TorchRLModule.forward(self, input_dict, **kwargs)  # As under DDP.
        if not self.restores_observations:
            return nn.Module.__call__(self, input_dict, *args, **kwargs)
        return self._call_forward(input_dict, *args, **kwargs)

    def _call_forward(
        self, input_dict: SampleBatch, state: State | None = None, seq_lens: SeqLens = None
    ) -> Any:
        inputs = input_dict.copy()
        for key, value in direct.old_views(self, input_dict["obs"], leading_axes=1).items():
            inputs[key] = value
        if not state:
            state = []
            while (key := f"state_in_{len(state)}") in input_dict:
                state.append(input_dict[key])
        with self.context():
            outputs, state_out = self.forward(
                inputs, state, input_dict.get("seq_lens") if seq_lens is None else seq_lens
            )
        self._last_output = outputs
        return outputs, state_out if len(state_out) else state

    def _as_logits(self, outputs: Any) -> Tensor:
        """What `forward` returned, as the inputs of the action distribution."""
        return outputs

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith(_RENAMED) and isinstance(value, (nn.Module, nn.Parameter)):
            original = name.removeprefix(_RENAMED)
            if original in construction.RLLIB_ARGUMENTS | {"config", "catalog"} or hasattr(
                BaseModule, original
            ):
                # A renamed layer keeps its key in `state_dict`, so that old weights load.
                self.__dict__[name] = value
                registry = self._modules if isinstance(value, nn.Module) else self._parameters
                registry[original] = value
                return
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        # The model around a nested one still uses the names from before the port.
        if _RENAMED + name in vars(self):
            return vars(self)[_RENAMED + name]
        return super().__getattr__(name)

    def initial_state_list(self) -> list[Any]:
        """The legacy `get_initial_state`."""
        own = type(self).get_initial_state
        if own is not PortedModule.get_initial_state and self._has_direct_forward:
            return list(own(self).values())
        return []

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        if self._has_direct_forward:
            return direct.as_legacy_forward(self, input_dict, state, seq_lens)
        raise NotImplementedError(f"{type(self).__name__} does not define `forward`.")

    def value_function(self) -> Tensor:
        cls = type(self)
        if self._has_direct_forward and cls.compute_values is not PortedModule.compute_values:
            return direct.as_legacy_value_function(self)
        raise NotImplementedError(f"{cls.__name__} does not define `value_function`.")

    def custom_loss(self, policy_loss: T, loss_inputs: object) -> T:
        return policy_loss

    def metrics(self) -> dict[str, Any]:
        return {}

    def context(self) -> Any:
        return nullcontext()

    def last_output(self) -> Any:
        return self._last_output

    def is_time_major(self) -> bool:
        return self.time_major is True

    def variables(self, as_dict: bool = False) -> Any:
        return dict(self.named_parameters()) if as_dict else list(self.parameters())

    def trainable_variables(self, as_dict: bool = False) -> Any:
        trainable = {name: p for name, p in self.named_parameters() if p.requires_grad}
        return trainable if as_dict else list(trainable.values())


def _is_mixin_with_state(cls: type) -> bool:
    return "get_initial_state" in vars(cls) and not issubclass(cls, PortedModule)


def _state_of_mixin(self: PortedModule) -> list[Any]:
    """A legacy mixin returns the list itself, and one that was written for a port a dict."""
    classes: tuple[Any, ...] = type(self).__mro__
    if _ASKING_ITS_MIXIN.get() is self:  # The mixin makes its dict of the list.
        methods = (vars(cls).get("initial_state_list") for cls in classes)
        return next(method for method in methods if method and method is not _state_of_mixin)(self)
    token = _ASKING_ITS_MIXIN.set(self)
    try:
        state = next(cls for cls in classes if _is_mixin_with_state(cls)).get_initial_state(self)
        if isinstance(state, Mapping):  # Which a subclass may have replaced or added to.
            return PortedModule.initial_state_list(self) or list(state.values())
        return state
    finally:
        _ASKING_ITS_MIXIN.reset(token)


class PortedRecurrentModule(PortedModule):
    """A PortedModule whose `forward` adds the time axis and calls `forward_rnn`."""

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        self.time_major = self.legacy_model_config.get("_time_major", False)
        inputs = add_time_dimension(
            input_dict["obs_flat"].float(), seq_lens, time_major=self.time_major
        )
        outputs, state = self.forward_rnn(inputs, state, seq_lens)
        return outputs.reshape(-1, self.num_outputs), state

    def forward_rnn(self, inputs: Tensor, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        raise NotImplementedError(f"{type(self).__name__} does not define `forward_rnn`.")
