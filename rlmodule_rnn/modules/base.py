"""What the library's modules and ported ones share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from ray.rllib.algorithms.dqn.dqn_learner import QF_PREDS
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import (
    TARGET_NETWORK_ACTION_DIST_INPUTS,
    InferenceOnlyAPI,
    QNetAPI,
    TargetNetworkAPI,
    ValueFunctionAPI,
)
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn
from torch.overrides import TorchFunctionMode

from rlmodule_rnn import _ray
from rlmodule_rnn.modules import q_learning
from rlmodule_rnn.modules.history import HISTORY, HistoryLength

Batch = Mapping[str, Any]
T = TypeVar("T", bound=nn.Module)
_AS_IT_IS = nullcontext()


class _DetachOnCopy(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def independent_copy(module: T) -> T:
    """A deep copy in eval mode. What cannot be copied, such as an open file, is shared."""
    shared: dict[int, Any] = {}
    with _DetachOnCopy():
        try:
            result = copy.deepcopy(module)
        except Exception:
            layers = {id(layer): layer for layer in module.modules()}
            for value in (value for layer in layers.values() for value in vars(layer).values()):
                try:
                    copy.deepcopy(value, dict(layers))
                except Exception:
                    shared[id(value)] = value
            result = copy.deepcopy(module, shared)
    result.eval()
    return result


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
    # A model's own `train` may return nothing, so never use what `eval` returns.
    was_training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(was_training)


def missing_state(owner: str) -> ValueError:
    return ValueError(
        f"{owner} has state, so the batch needs {Columns.STATE_IN!r}: the dict from "
        "`get_initial_state()` with a batch axis, then each step's `state_out`."
    )


class BaseModule(TorchRLModule, ValueFunctionAPI, QNetAPI, TargetNetworkAPI):
    """A TorchRLModule with a target network, Q-learning, strict loading and the history column."""

    #: The past steps that `configure` supplies under `HISTORY`.
    history_length = HistoryLength()
    #: Whether the inputs of its action distribution are Q values, which DQN trains.
    learns_q_values = False
    #: For DQN and SAC, the action that the first Q value is for.
    first_action = 0
    #: Set by the learners that `configure` gives DQN and SAC.
    has_own_learner = False
    #: Set by the fast learners, whose losses read no more than the logits and the values.
    has_stock_loss = False
    # In a tuple, so that torch keeps it out of `state_dict` and `parameters`.
    _target_network: tuple[BaseModule, ...] = ()

    def __init__(self, *args: object, catalog_class: object = None, **kwargs: object) -> None:
        _ray.reraise_setup_error(args)
        # The algorithm's default catalog is unused, and warns about most nested spaces.
        super().__init__(*args, **kwargs)

    def check_rollout_batch(self, batch: Batch) -> None:
        """Raise if a connector that the module relies on has not run."""

    def forward_inference(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        return self._in_eval_mode(self._forward_inference, batch, kwargs)

    def forward_exploration(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        return self._in_eval_mode(self._forward_exploration, batch, kwargs)

    def forward_train(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        if not self.training:
            self.train()  # Ray sets the modes only from 2.55.
        return super().forward_train(batch, **kwargs)

    def _in_eval_mode(
        self, forward: Callable[..., Any], batch: Batch, kwargs: dict[str, Any]
    ) -> Any:
        if self.training and not self.inference_only:
            with eval_mode(self):
                return forward(batch, **kwargs)
        # A copy that never trains need not visit each layer twice at every step.
        if self.training:
            self.eval()
        return forward(batch, **kwargs)

    def _forward_inference(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        return self._rollout_step(batch, False, kwargs)

    def _forward_exploration(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        return self._rollout_step(batch, True, kwargs)

    def _rollout_step(self, batch: Batch, explore: bool, kwargs: dict[str, Any]) -> dict[str, Any]:
        self.check_rollout_batch(batch)
        # It takes half the time of `no_grad`.
        with torch.set_grad_enabled(False) if torch.is_grad_enabled() else _AS_IT_IS:
            outputs = dict(self._forward(batch, **kwargs))
        # RLlib stores every rollout output, for every step.
        outputs.pop(Columns.EMBEDDINGS, None)
        if HISTORY in batch:
            outputs[HISTORY] = batch[HISTORY]
        if self.learns_q_values:
            q_learning.add_actions(self, outputs, explore, env_steps=kwargs.get("t"))
        return outputs

    def _forward_train(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        if self.learns_q_values:
            return q_learning.train_outputs(self, self._own_target(), batch)
        return self._forward(batch, **kwargs)

    def compute_q_values(self, batch: Batch) -> dict[str, Any]:
        if not self.learns_q_values:
            raise ValueError(f"This {type(self).__name__} was not built for DQN.")
        outputs = dict(self._forward(batch))
        outputs[QF_PREDS] = outputs.pop(Columns.ACTION_DIST_INPUTS)
        return outputs

    def _own_target(self) -> Any:
        if not self._target_network:
            self.make_target_networks()
        return self._target_network[0]

    def make_target_networks(self) -> None:
        self._target_network = ()
        self._target_network = (independent_copy(self).requires_grad_(False),)

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self, target) for target in self._target_network]

    def forward_target(self, batch: Batch) -> dict[str, Any]:
        with torch.no_grad():
            logits = self._own_target()._forward(batch)[Columns.ACTION_DIST_INPUTS]
        return {QF_PREDS if self.learns_q_values else TARGET_NETWORK_ACTION_DIST_INPUTS: logits}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], *args: object, **kwargs: object
    ) -> Any:
        result = super().load_state_dict(state_dict, *args, **kwargs)
        # Or restored weights would be pulled towards a randomly initialised target.
        for target in self._target_network:
            target.load_state_dict(self.state_dict())
        return result

    def set_state(self, state: Mapping[str, Any]) -> None:
        # RLlib's own ignores wrong keys, which leaves the random initial weights in place.
        optional = self.get_non_inference_attributes() if isinstance(self, InferenceOnlyAPI) else []
        expected, given = (
            {key for key in keys if key.partition(".")[0] not in optional}
            for keys in (self.state_dict(), state)
        )
        if given != expected:
            raise ValueError(
                f"These weights are not those of this {type(self).__name__}. Missing: "
                f"{sorted(expected - given)}. Unexpected: {sorted(given - expected)}. Build the "
                "module with the spaces and model config that the weights were trained with."
            )
        super().set_state(state)
