"""Every private or version-dependent use of Ray, each with its reason."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleConfig, RLModuleSpec

ConnectorFactory = Callable[..., Any]


def reraise_setup_error(args: tuple[Any, ...]) -> None:
    """Raise the AttributeError that `RLModuleSpec.build` is about to hide.

    `build` answers any AttributeError by calling the constructor again with an
    `RLModuleConfig`, which only ever reports that this signature is deprecated.
    """
    error = sys.exc_info()[1]
    if args and isinstance(args[0], RLModuleConfig) and isinstance(error, AttributeError):
        raise error


def module_specs(config: Any) -> list[RLModuleSpec]:
    """The spec objects that the user set; the public property returns merged copies."""
    spec = config._rl_module_spec
    if isinstance(spec, MultiRLModuleSpec):
        spec = spec.rl_module_specs
    if isinstance(spec, dict):
        return list(spec.values())
    return [] if spec is None else [spec]


def connector_factories(config: Any) -> tuple[ConnectorFactory | None, ConnectorFactory | None]:
    """The user's env-to-module and learner connector factories, which have no getter."""
    return config._env_to_module_connector, config._learner_connector


def explicit_model_config(config: Any) -> dict[str, Any]:
    """What the user passed as `model_config`; the public property mixes defaults in."""
    given = config._model_config
    return given if isinstance(given, dict) else dataclasses.asdict(given)
