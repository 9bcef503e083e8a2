"""The base class for a module that a user writes."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from rlmodule_rnn.layers.distributions import ActionDistribution
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.options import Options


class Module(BaseModule):
    """A TorchRLModule that `configure` and `Agent` serve as they do the library's own.

    Write `setup`, `_forward`, `compute_values` and, with memory, `get_initial_state`. It has a
    distribution for any action space, a target network, strict loading, and a `max_seq_len` of 20.
    """

    def __init__(self, *args: object, **kwargs: Any) -> None:
        kwargs["model_config"] = {
            "max_seq_len": Options.max_seq_len,
            **(kwargs.get("model_config") or {}),
        }
        super().__init__(*args, **kwargs)

    @cached_property
    def _default_distribution(self) -> type[ActionDistribution]:
        return ActionDistribution.for_space(self.action_space)

    def get_inference_action_dist_cls(self) -> Any:
        return self.action_dist_cls or self._default_distribution

    get_exploration_action_dist_cls = get_train_action_dist_cls = get_inference_action_dist_cls

    @property
    def num_outputs(self) -> int:
        """How many inputs the action distribution takes."""
        return self.get_train_action_dist_cls().required_input_dim(self.action_space)

    def compute_values(self, batch: Any, embeddings: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define `compute_values`.")
