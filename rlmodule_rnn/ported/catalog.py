"""What `ModelCatalog` built: RLlib's own models, and models inside other models."""

from __future__ import annotations

import pkgutil
from functools import partial
from typing import Any

from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor

from rlmodule_rnn import _ray
from rlmodule_rnn._old_stack.sac import SAC_HEADS
from rlmodule_rnn._util.spaces import leaf_spaces
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.ported.construction import call_with_options
from rlmodule_rnn.ported.defaults import (
    ModelConfig,
    is_import_path,
    refuse_preprocessor,
    with_defaults,
)
from rlmodule_rnn.ported.memory import wrapper_for
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.ported.networks import ComplexInputNetwork, FullyConnectedNetwork, VisionNetwork
from rlmodule_rnn.ported.views import SeqLens, State

_registered: dict[str, type] = {}


class BuiltInModel(PortedModule):
    """The model that the old stack built for a `model` dict with no `custom_model`."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Space,
        num_outputs: Any,
        model_config: ModelConfig,
        name: str,
    ) -> None:
        if custom := self._custom_model(model_config):
            raise ValueError(
                f"This model config names the custom model {custom!r}. Give its ported class as "
                "`module_class`, or remove `custom_model` to get RLlib's own."
            )
        # The network's layers become this module's own, so that their keys are the old ones.
        self._network = _default_class(obs_space)
        self._network.__init__(self, obs_space, action_space, num_outputs, model_config, name)

    @staticmethod
    def _class_for(model_config: object) -> type:
        """The old SAC built a model of its own."""
        if isinstance(model_config, dict) and SAC_HEADS in model_config:
            return pkgutil.resolve_name("rlmodule_rnn.ported.sac:SACTorchModel")
        return BuiltInModel

    def _custom_model(self, model_config: ModelConfig) -> Any:
        # With an import path there, the constructor is given only the custom options.
        given = getattr(self, "_rllib_arguments", {}).get("model_config") or model_config
        return given.get("custom_model")

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        return self._network.forward(self, input_dict, state, seq_lens)

    def value_function(self) -> Tensor:
        return self._network.value_function(self)


def register_custom_model(model_name: str, model_class: type) -> None:
    """Name a class for the `custom_model` of `get_model_v2` and `upgrade_config`."""
    _registered[model_name] = model_class
    _ray.share_model(model_name, model_class)


def class_named(custom_model: object) -> Any:
    """The class behind a registered name or an import path. A class stands for itself."""
    if is_import_path(custom_model):
        return pkgutil.resolve_name(custom_model)
    if isinstance(custom_model, str) and custom_model not in _registered:
        if shared := _ray.shared_model(custom_model):
            return shared
        raise ValueError(
            f"No model is registered as {custom_model!r} here; known are "
            f"{sorted(_registered)}. Give the class itself as `custom_model`, or call "
            "`register_custom_model` from rlmodule_rnn.ported beside it."
        )
    return _registered[custom_model] if isinstance(custom_model, str) else custom_model


def get_model_v2(
    obs_space: spaces.Space,
    action_space: spaces.Space,
    num_outputs: int | None,
    model_config: dict[str, Any],
    framework: str = "torch",
    name: str = "default_model",
    model_interface: object = None,
    default_model: type | None = None,
    **model_kwargs: object,
) -> PortedModule:
    """Build a nested model: the config's `custom_model`, or the default one for the space."""
    refuse_preprocessor(model_config, f"the nested model {name!r}")
    if framework != "torch" or model_interface is not None:
        raise ValueError(
            "A ported model can nest only torch models, and without `model_interface`. Write a "
            "class that inherits from both the interface and the model, and build that."
        )
    chosen, options = model_config.get("custom_model"), model_config.get("custom_model_config", {})
    if not chosen:
        chosen, options = default_model or _default_class(obs_space), {}
    elif is_import_path(chosen):
        config = {**model_kwargs, **options}
        return class_named(chosen)(obs_space, action_space, num_outputs, config, name)
    chosen = class_named(chosen)
    if wrapper := wrapper_for(model_config, chosen):
        model = chosen(obs_space, action_space, None, model_config, name)
        wrapper(model, num_outputs, with_defaults(model_config))
        model.get_initial_state = model.initial_state_list
        return model
    build = partial(chosen, obs_space, action_space, num_outputs, model_config, name)
    return call_with_options(build, options, **model_kwargs)


def _default_class(space: spaces.Space) -> Any:
    rank = len(space.shape) if isinstance(space, spaces.Box) else None
    if rank == 3:
        return VisionNetwork
    leaves = leaf_spaces(getattr(space, "original_space", space))
    has_images = any(isinstance(leaf, spaces.Box) and len(leaf.shape) > 1 for leaf in leaves)
    return FullyConnectedNetwork if rank == 1 and not has_images else ComplexInputNetwork
