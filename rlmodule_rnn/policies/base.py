"""`TorchPolicy`: what a subclass of an old torch policy finds on `self`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space
from ray.rllib.utils.torch_utils import apply_grad_clipping
from torch import Tensor

from rlmodule_rnn._old_stack.policies import FUNCTIONS, SET_UP_FUNCTIONS, unsupported_updates
from rlmodule_rnn.modules.base import eval_mode
from rlmodule_rnn.policies.model import OldModel, TrainBatch, as_tensors, rows_in
from rlmodule_rnn.policies.trajectories import blank_trajectory
from rlmodule_rnn.ported.adapter.distribution import ForModel
from rlmodule_rnn.ported.adapter.probe import private_randomness
from rlmodule_rnn.ported.distributions import get_action_dist
from rlmodule_rnn.ported.module import PortedModule

Losses = Tensor | Sequence[Tensor]


class StockMixin:
    """Stands for RLlib's mixins of schedules, KL and values, whose work `TorchPolicy` does."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass


class TorchPolicy:
    """It acts through its module. A learner and each env runner have an object of their own."""

    framework, global_timestep, exploration = "torch", 0, None
    #: Set before the constructor runs.
    _module: PortedModule
    #: What the model would have got after the last step of the trajectory in hand.
    _following: Mapping[str, Any] = {}
    #: On an env runner, what `get_policy` gives, which can act.
    _handle: Any = None
    _loss_initialized = False

    def __init__(
        self, observation_space: Space, action_space: Space, config: Any, **kwargs: object
    ) -> None:
        if "_module" not in vars(self):
            raise TypeError(
                f"{type(self).__name__} cannot be built by itself on the new stack. Build its "
                "algorithm and call `get_policy()`, or use `Policy.from_checkpoint`."
            )
        if kwargs.keys() & {"model", "loss", "action_distribution_class"}:
            raise TypeError(
                f"{type(self).__name__} gives its base {sorted(kwargs)}. Name the model and the "
                "distribution in the config, and override `loss`."
            )
        module, self.config = self._module, config
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_space_struct = get_base_struct_from_space(observation_space)
        self.action_space_struct = get_base_struct_from_space(action_space)
        self.model: Any = OldModel(module)
        own = module.action_dist_cls
        self.dist_class = (
            own.build if isinstance(own, ForModel) else get_action_dist(action_space, {})[0]
        )
        self.view_requirements = dict(module.view_requirements)
        self.max_seq_len = config["model"]["max_seq_len"]
        self.model_gpu_towers, self._optimizers = [self.model], list[Any]()
        self.cur_lr, self.entropy_coeff = config["lr"], config.get("entropy_coeff", 0.0)
        self.kl_coeff, self.kl_target = config.get("kl_coeff", 0.0), config.get("kl_target", 0.0)
        self._optimizers = as_list(self.optimizer())

    # What a subclass may override.

    def postprocess_trajectory(
        self,
        sample_batch: SampleBatch,
        other_agent_batches: Mapping[Any, Any] | None = None,
        episode: object = None,
    ) -> SampleBatch:
        return sample_batch

    def extra_action_out(
        self, input_dict: TrainBatch, state_batches: list[Tensor], model: Any, action_dist: Any
    ) -> dict[str, Any]:
        return {Columns.VF_PREDS: model.value_function()}

    def loss(self, model: Any, dist_class: Any, train_batch: TrainBatch) -> Losses:
        raise NotImplementedError(f"{type(self).__name__} does not define `loss`.")

    def stats_fn(self, train_batch: TrainBatch) -> dict[str, Any]:
        return self.extra_grad_info(train_batch)

    def extra_grad_info(self, train_batch: TrainBatch) -> dict[str, Any]:
        """Ray 1's name for `stats_fn`."""
        return {}

    def optimizer(self) -> Any:
        return torch.optim.Adam(self.model.parameters(), self.config["lr"])

    def extra_grad_process(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> dict[str, Any]:
        return apply_grad_clipping(self, optimizer, loss)

    def update_kl(self, sampled_kl: float) -> float:
        if not self.kl_target / 2 <= sampled_kl <= self.kl_target * 2:
            self.kl_coeff *= 1.5 if sampled_kl > self.kl_target else 0.5
        return self.kl_coeff

    def on_global_var_update(self, global_vars: Mapping[str, Any]) -> None:
        self.global_timestep = global_vars["timestep"]

    # What it may call.

    @property
    def device(self) -> torch.device:
        return next(self._module.parameters()).device

    devices = property(lambda self: [self.device])

    def get_tower_stats(self, stats_name: str) -> list[Any]:
        return [self.model.tower_stats[stats_name]]

    def get_initial_state(self) -> list[np.ndarray]:
        return [x.numpy(force=True) for x in self._module._boundary.initial_state.values()]

    def is_recurrent(self) -> bool:
        return bool(self._module._boundary.initial_state)

    def loss_initialized(self) -> bool:
        return self._loss_initialized

    def _lazy_tensor_dict(self, batch: Mapping[str, Any], device: object = None) -> TrainBatch:
        return TrainBatch(as_tensors(dict(batch), self.device), rows_in(batch), set())

    def _value(self, **input_dict: Any) -> float:
        """That of the observation after a trajectory's last step."""
        self.model({**self._following, Columns.OBS: input_dict[Columns.OBS]})
        return self.model.value_function().flatten()[0].item()

    def _initialize_loss_from_dummy_batch(self, *args: object, **kwargs: object) -> None:
        """The old stack ran the class on zeros, and classes count on that to set themselves up."""
        if type(self).__module__.startswith("rlmodule_rnn."):
            return
        try:
            with private_randomness(), eval_mode(self._module):
                with torch.no_grad():
                    blank = self.postprocess_trajectory(blank_trajectory(self), None, None)
                self._loss_initialized = True
                self.loss(self.model, self.dist_class, self._lazy_tensor_dict(blank))
        except Exception as error:
            warnings.warn(
                f"{type(self).__name__} fails on a batch of zeros ({error!r}). The old stack ran "
                "one first, so anything that the class set up there is missing.",
                stacklevel=2,
            )
        self._loss_initialized = True

    def __getattr__(self, name: str) -> Any:
        if name.startswith("compute_") and hasattr(type(self._handle), name):
            return getattr(self._handle, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @classmethod
    def with_updates(cls, name: str = "", mixins: Sequence[type] = (), **given: Any) -> type:
        """Ray 1's way to make a subclass, from functions that take the policy first."""
        if unknown := unsupported_updates(key for key, value in given.items() if value):
            raise TypeError(
                f"`with_updates` cannot run {unknown} on the new stack. Name the model and the "
                "distribution in the config, and move the rest to a Learner."
            )
        given = {key: function for key, function in given.items() if function}
        members: dict[str, Any] = {
            FUNCTIONS[key]: _method(given[key]) for key in given.keys() & FUNCTIONS
        }
        if "optimizer_fn" in given:
            members["optimizer"] = lambda self: given["optimizer_fn"](self, self.config)
        members["_set_up"] = cls._set_up | {
            key: given[key] for key in given.keys() & SET_UP_FUNCTIONS
        }
        members["__init__"], members["__module__"] = cls.__init__, "__main__"
        own = (
            mixin
            for mixin in mixins or ()
            if StockMixin not in mixin.__mro__ and mixin not in cls.__mro__
        )
        return type(name or cls.__name__, (*own, cls), members)

    #: The functions of `with_updates` that run in the constructor.
    _set_up: dict[str, Callable[..., object]] = {}  # noqa: RUF012


class StockPolicy(TorchPolicy):
    """The constructor that the policies of all algorithms share."""

    def __init__(self, observation_space: Space, action_space: Space, config: Any) -> None:
        def call(*keys: str) -> None:
            for key in filter(self._set_up.get, keys):
                self._set_up[key](self, observation_space, action_space, config)

        self.config = config
        call("validate_spaces", "before_init")
        TorchPolicy.__init__(self, observation_space, action_space, config)
        call("before_loss_init" if "before_loss_init" in self._set_up else "after_init")
        self._initialize_loss_from_dummy_batch()
        call("_after_loss_init")


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    """Also of a partial or another object, which a class would not bind."""
    return lambda self, *args: function(self, *args)


def as_list(one_or_many: Any) -> list[Any]:
    return list(one_or_many) if isinstance(one_or_many, (list, tuple)) else [one_or_many]
