"""The parts of `ModelCatalog` that models use to build other models."""

from __future__ import annotations

import pkgutil
from functools import partial
from typing import Any

from gymnasium import spaces

from rlmodule_rnn.ported.defaults import refuse_wrappers
from rlmodule_rnn.ported.module import PortedModule, call_with_options
from rlmodule_rnn.ported.networks import ComplexInputNetwork, FullyConnectedNetwork, VisionNetwork
from rlmodule_rnn.spaces import leaf_spaces

_registered: dict[str, type] = {}


def register_custom_model(model_name: str, model_class: type) -> None:
    """Name a class for `get_model_v2`. Algorithms take it from an `RLModuleSpec` instead."""
    _registered[model_name] = model_class


def get_model_v2(
    obs_space: Any,
    action_space: Any,
    num_outputs: int | None,
    model_config: dict[str, Any],
    framework: str = "torch",
    name: str = "default_model",
    model_interface: Any = None,
    default_model: Any = None,
    **model_kwargs: Any,
) -> PortedModule:
    """Build a nested model: the config's `custom_model`, or the default one for the space."""
    refuse_wrappers(model_config, f"the nested model {name!r}")
    if framework != "torch" or model_interface is not None:
        raise ValueError(
            "A ported model can nest only torch models, and without `model_interface`. Write a "
            "class that inherits from both the interface and the model, and build that."
        )
    chosen, options = model_config.get("custom_model"), model_config.get("custom_model_config", {})
    if not chosen:
        chosen, options = default_model or _default_class(obs_space), {}
    elif isinstance(chosen, str) and "." in chosen:
        config = {**model_kwargs, **options}
        return pkgutil.resolve_name(chosen)(obs_space, action_space, num_outputs, config, name)
    elif isinstance(chosen, str):
        if chosen not in _registered:
            raise ValueError(
                f"No nested model is registered as {chosen!r} in this process. Put the class "
                "itself under `custom_model`, or call `register_custom_model` from "
                "rlmodule_rnn.ported beside it."
            )
        chosen = _registered[chosen]
    build = partial(chosen, obs_space, action_space, num_outputs, model_config, name)
    return call_with_options(build, options, **model_kwargs)


def _default_class(space: Any) -> type[PortedModule]:
    rank = len(space.shape) if isinstance(space, spaces.Box) else None
    if rank == 3:
        return VisionNetwork
    leaves = leaf_spaces(getattr(space, "original_space", space))
    has_images = any(isinstance(leaf, spaces.Box) and len(leaf.shape) > 1 for leaf in leaves)
    return FullyConnectedNetwork if rank == 1 and not has_images else ComplexInputNetwork
