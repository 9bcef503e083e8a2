"""The two settings that meant one thing on the config, and another in `model` alone.

On the config, they stopped the worker from flattening observations or actions, and were copied into
`model` to tell the model so. In `model` alone the worker still flattened, and the model believed
otherwise. In a spec's `model_config`, the plain key has the first meaning.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

RAW_OBSERVATIONS, RAW_ACTIONS = "_disable_preprocessor_api", "_disable_action_flattening"
MODEL_SWITCHES = (RAW_OBSERVATIONS, RAW_ACTIONS)
#: For each, the key with the second meaning. It wins, since a built port's config has both.
IN_MODEL_ONLY = {switch: f"{switch}_in_model_only" for switch in MODEL_SWITCHES}


def from_old_model(model: Mapping[str, Any]) -> dict[str, Any]:
    """An old `model` dict as a spec's, before `with_switches_of` its config."""
    return {IN_MODEL_ONLY[k] if k in IN_MODEL_ONLY and v else k: v for k, v in model.items()}


def with_switches_of(
    config: Mapping[str, Any], model_config: Mapping[str, Any], algorithm: str | None = None
) -> dict[str, Any]:
    """`algorithm` is for a config that lacks its defaults."""
    result = dict(model_config)
    for switch in MODEL_SWITCHES:
        is_default = algorithm == "PG" and switch == RAW_OBSERVATIONS
        if config.get(switch) is True or (is_default and config.get(switch) is not False):
            result[switch] = True
            result.pop(IN_MODEL_ONLY[switch], None)
    return result


def is_in_force(switch: str, model_config: Mapping[str, Any]) -> bool:
    """Whether the flattening is really off."""
    return bool(model_config.get(switch)) and not model_config.get(IN_MODEL_ONLY[switch])


def as_the_model_saw(model_config: Mapping[str, Any]) -> dict[str, Any]:
    told = {switch: True for switch, key in IN_MODEL_ONLY.items() if model_config.get(key)}
    return {**model_config, **told}
