"""The base class of ported models."""

from __future__ import annotations

import warnings
from abc import ABCMeta
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from rlmodule_rnn import _ray
from rlmodule_rnn.distributions import ActionDistribution
from rlmodule_rnn.modules.base import BaseModule, Batch, eval_mode
from rlmodule_rnn.ported import preprocessing
from rlmodule_rnn.ported.boundary import Boundary, fix_random_initial_state, state_as_dict
from rlmodule_rnn.ported.defaults import copy_containers, refuse_wrappers, with_defaults
from rlmodule_rnn.ported.layers import add_time_dimension
from rlmodule_rnn.ported.views import ViewRequirement, history_needed
from rlmodule_rnn.spaces import leaf_spaces

T = TypeVar("T")

_RLLIB_ARGUMENTS = {
    "observation_space",
    "action_space",
    "inference_only",
    "learner_only",
    "model_config",
    "catalog_class",
}
#: `migrate` puts this before a legacy attribute whose name an RLModule has too.
_RENAMED = "legacy_"


def call_with_options(build: Callable[..., T], options: Mapping[str, Any], **always: Any) -> T:
    """Pass the custom options as keywords; like the old stack, all of them or else none."""
    try:
        return build(**{**always, **options})
    except TypeError as error:
        if not options or "__init__() got an unexpected " not in str(error):
            raise
    return build(**always)


class _TwoConstructors(ABCMeta):
    """Sends RLlib's arguments to the RLModule's constructor and the old five to the class's."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        _ray.reraise_setup_error(args)
        module: Any = object.__new__(cls)  # type: ignore[arg-type]
        if not args and "observation_space" in kwargs and kwargs.keys() <= _RLLIB_ARGUMENTS:
            BaseModule.__init__(module, **kwargs)
        else:
            nn.Module.__init__(module)
            # The model around this one was written against a list.
            module.get_initial_state = module.initial_state_list
            module.__init__(*args, **kwargs)
            module.get_initial_state = module.initial_state_list  # It may have been assigned.
        return module


class PortedModule(BaseModule, metaclass=_TwoConstructors):
    """A TorchRLModule that runs the `__init__`, `forward` and `value_function` of a legacy model.

    Built by RLlib, it is an RLModule. Built with the old five arguments, as a part of another
    model, it is called the old way: `part(input_dict, state, seq_lens)`.
    """

    #: False where `nn.Module` came first among the bases, so `forward` got only the flat "obs".
    restores_observations = True
    model_config: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A mixin that other code shares is not rewritten, so its state is under the old name.
        for base in cls.__mro__:
            if "initial_state_list" in vars(base):
                break
            if "get_initial_state" in vars(base) and not issubclass(base, PortedModule):
                cls.initial_state_list = vars(base)["get_initial_state"]  # type: ignore[method-assign]
                break

    # What the generated RLModule methods call.

    def run_init(self) -> None:
        """Call `__init__` with the arguments that the old stack would have passed."""
        name = type(self).__name__
        self._rllib_arguments = super().get_ctor_args_and_kwargs()[1]
        config = with_defaults(self.model_config)
        max_seq_len = config["max_seq_len"]
        refuse_wrappers(config, name)
        self._choose_distribution(config)
        obs_space = self.observation_space
        if not config["_disable_preprocessor_api"]:
            obs_space = preprocessing.processed_space(obs_space)
            preprocessing.warn_about_key_order(self.observation_space)
        num_outputs = self.get_train_action_dist_cls().required_input_dim(self.action_space)

        given, options = copy_containers(config), config["custom_model_config"]
        if isinstance(config["custom_model"], str) and "." in config["custom_model"]:
            # A model named by its import path got the custom options as its whole config.
            given, options = copy_containers(options), {}
        arguments = (obs_space, self.action_space, num_outputs, given, "default_model")

        def construct(**keywords: Any) -> None:
            nn.Module.__init__(self)  # Forget the layers of a refused first attempt.
            self._remember(*arguments)
            self.__init__(*arguments, **keywords)  # type: ignore[misc]

        call_with_options(construct, options)
        if self.model_config.get("max_seq_len") != max_seq_len:
            self.model_config = {**self.model_config, "max_seq_len": max_seq_len}
        fix_random_initial_state(self)
        self._boundary = Boundary(self, self._rllib_arguments, config)
        self.history_length = history_needed(self._boundary.views)
        if type(self).custom_loss is not PortedModule.custom_loss:
            warnings.warn(
                f"The new stack never calls {name}.custom_loss. Add that term in a Learner's "
                "`compute_loss_for_module`, then delete or rename the method.",
                stacklevel=2,
            )

    def state_as_dict(self, state: list[Any]) -> dict[str, Tensor]:
        """A legacy state list as the dict that an RLModule has."""
        return state_as_dict(state)

    def run_forward(self, batch: Batch) -> dict[str, Any]:
        """Preprocess `batch`, call `forward` and name the results. Values are the embeddings."""
        return self._boundary.run(self, batch, with_values=torch.is_grad_enabled())

    def run_value_function(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """The values of `batch` itself, never those that an earlier call left behind."""
        if embeddings is not None:
            return embeddings
        # The old stack took the values for its advantages from rollouts, in eval mode.
        with eval_mode(self):
            outputs = self._boundary.run(self, batch, with_values=True)
        if Columns.EMBEDDINGS not in outputs:
            raise NotImplementedError(
                f"{type(self).__name__} has no working `value_function`, which PPO, APPO and "
                "IMPALA need. Add one that returns a value for each row of the last `forward`."
            )
        return outputs[Columns.EMBEDDINGS]

    def _choose_distribution(self, config: Mapping[str, Any]) -> None:
        if self.action_dist_cls is not None:  # type: ignore[has-type]
            return
        if custom := config["custom_action_dist"]:
            message = (
                f"The new stack cannot use the custom action distribution {custom!r}. Port it and "
                "set `self.action_dist_cls` before `self.run_init()`, or remove "
                "`custom_action_dist` to use the default one."
            )
            # Logits mean the same to any categorical; continuous outputs do not.
            if any(isinstance(leaf, spaces.Box) for leaf in leaf_spaces(self.action_space)):
                raise ValueError(message)
            warnings.warn(message, stacklevel=3)
        self.action_dist_cls = ActionDistribution.for_space(self.action_space, zero_based=True)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # The legacy constructor may have edited or replaced the attributes.
        return (), dict(getattr(self, "_rllib_arguments", super().get_ctor_args_and_kwargs()[1]))

    # Generated classes spell these out; the built-in networks inherit them.

    def setup(self) -> None:
        self.run_init()

    def get_initial_state(self) -> dict[str, Tensor]:
        return self.state_as_dict(self.initial_state_list())

    def _forward(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return self.run_forward(batch)

    def compute_values(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        return self.run_value_function(batch, embeddings)

    # What legacy code expects of its base class.

    def __init__(
        self,
        obs_space: Any = None,
        action_space: Any = None,
        num_outputs: int | None = None,
        model_config: Any = None,
        name: str | None = None,
        framework: str = "torch",
    ) -> None:
        # Without arguments, the call was meant for nn.Module, whose constructor has run.
        if any(x is not None for x in (obs_space, action_space, num_outputs, model_config, name)):
            self._remember(obs_space, action_space, num_outputs, model_config or {}, name)

    def _remember(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: Any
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

    def __call__(self, input_dict: Any, *args: Any, **kwargs: Any) -> Any:
        legacy_call = args or kwargs.keys() & {"state", "seq_lens"}
        if "_rllib_arguments" in vars(self) and not legacy_call:
            return TorchRLModule.forward(self, input_dict, **kwargs)  # As under DDP.
        if not self.restores_observations:
            return nn.Module.__call__(self, input_dict, *args, **kwargs)
        return self._call_forward(input_dict, *args, **kwargs)

    def _call_forward(self, input_dict: Any, state: Any = None, seq_lens: Any = None) -> Any:
        obs = input_dict["obs"]
        inputs = input_dict.copy()
        inputs["obs_flat"] = obs
        if not self.legacy_model_config.get("_disable_preprocessor_api"):
            inputs["obs"] = preprocessing.restore_original_dimensions(obs, self.obs_space)
            if isinstance(obs, Tensor) and obs.ndim > 2:
                inputs["obs_flat"] = obs.flatten(1)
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

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith(_RENAMED) and isinstance(value, (nn.Module, nn.Parameter)):
            original = name.removeprefix(_RENAMED)
            if original in _RLLIB_ARGUMENTS | {"config", "catalog"} or hasattr(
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
        return []

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Tensor, list[Any]]:
        raise NotImplementedError(f"{type(self).__name__} does not define `forward`.")

    def value_function(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define `value_function`.")

    def custom_loss(self, policy_loss: T, loss_inputs: Any) -> T:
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


class PortedRecurrentModule(PortedModule):
    """A PortedModule whose `forward` adds the time axis and calls `forward_rnn`."""

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Tensor, list[Any]]:
        self.time_major = self.legacy_model_config.get("_time_major", False)
        inputs = add_time_dimension(
            input_dict["obs_flat"].float(), seq_lens, time_major=self.time_major
        )
        outputs, state = self.forward_rnn(inputs, state, seq_lens)
        return outputs.reshape(-1, self.num_outputs), state

    def forward_rnn(self, inputs: Tensor, state: Any, seq_lens: Any) -> tuple[Tensor, list[Any]]:
        raise NotImplementedError(f"{type(self).__name__} does not define `forward_rnn`.")
