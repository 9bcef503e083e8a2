"""Every private or version-dependent use of Ray, each with its reason.

Those of the fast path are in `hooks.py` and `buffers.py`, and those of `upgrade` in `running.py`.
"""

from __future__ import annotations

import dataclasses
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import ray
import tree
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.tune.registry import ENV_CREATOR, RLLIB_MODEL, _global_registry
from ray.tune.search.sample import Domain

from rlmodule_rnn._util.nests import Nest

ConnectorFactory = Callable[..., Any]
Episodes = list[SingleAgentEpisode | MultiAgentEpisode]

RELEASE = tuple(map(int, ray.__version__.split(".")[:2]))
#: Before, a replay buffer loses count of a waiting agent's steps when it joins an episode's chunks.
JOINS_CHUNKS_WITH_TURNS = RELEASE >= (2, 55)

#: `evaluation_config` sets attributes by their private names.
ENV_TO_MODULE_KEY = "_env_to_module_connector"


def reraise_setup_error(args: tuple[Any, ...]) -> None:
    """Raise the AttributeError that `RLModuleSpec.build` is about to hide.

    `build` answers any AttributeError by calling the constructor again with an
    `RLModuleConfig`, which only ever reports that this signature is deprecated.
    """
    error = sys.exc_info()[1]
    if args and type(args[0]).__name__ == "RLModuleConfig" and isinstance(error, AttributeError):
        raise error


def search_choices(value: object) -> list[Any] | None:
    """The listed values if `value` is one of Tune's search spaces, which share no interface."""
    if isinstance(value, dict):
        return value.get("grid_search")
    return getattr(value, "categories", []) if isinstance(value, Domain) else None


def has_search(value: object) -> bool:
    """Also inside dicts and lists."""
    if search_choices(value) is not None:
        return True
    items = list(value.values()) if isinstance(value, dict) else value
    return isinstance(items, (list, tuple)) and any(map(has_search, items))


def stock(parent: object) -> Any:
    """`super()` in a mixin, whose parent a type checker cannot know."""
    return parent


def stock_config(config: AlgorithmConfig) -> Any:
    """A new config of the nearest class that is not the user's, who may have changed defaults."""
    homes = ("ray.", "rlmodule_rnn.upgrade.policy_gradient", "rlmodule_rnn.upgrade.r2d2")
    return next(cls for cls in type(config).__mro__ if cls.__module__.startswith(homes))()


def explicit_spec(config: AlgorithmConfig) -> Any:
    """The spec as the user set it, for one module or many."""
    return config._rl_module_spec


def module_specs(config: AlgorithmConfig) -> list[RLModuleSpec]:
    """The spec objects that the user set; the public property returns merged copies."""
    specs: list[RLModuleSpec] = []
    for spec in search_choices(config._rl_module_spec) or [config._rl_module_spec]:
        if isinstance(spec, MultiRLModuleSpec):
            spec = spec.rl_module_specs
        specs += spec.values() if isinstance(spec, dict) else filter(None, [spec])
    return specs


def specs_of(config: AlgorithmConfig, base: type) -> list[RLModuleSpec]:
    """Those of them whose module is a `base`."""
    specs = module_specs(config)
    return [spec for spec in specs if spec.module_class and issubclass(spec.module_class, base)]


def connector_factories(
    config: AlgorithmConfig,
) -> tuple[ConnectorFactory | None, ConnectorFactory | None]:
    """The user's env-to-module and learner connector factories, which have no getter."""
    return config._env_to_module_connector, config._learner_connector


def align_states(connectors: list[ConnectorV2]) -> None:
    """Give a token state to each stateless connector that comes before one with state.

    A pipeline has its n-th connector merge the n-th state that is not empty. So a stateless one
    in front of a filter would merge the runners' statistics into nothing, at every iteration.
    """

    def token(*args: object, **kwargs: object) -> dict[str, Any]:
        return {"stateless": True}

    stateless = [type(c).get_state is ConnectorV2.get_state for c in connectors]
    count = max((i for i, is_stateless in enumerate(stateless) if not is_stateless), default=0)
    for connector, is_stateless in zip(connectors[:count], stateless, strict=False):
        if is_stateless:
            connector.get_state = connector.merge_states = token
    names = [type(connector).__name__ for connector in connectors[:count]]
    if repeated := [name for name in names if names.count(name) > 1]:
        warnings.warn(
            f"Two connectors are called {repeated[0]}, so RLlib cannot merge the state of "
            f"{type(connectors[count]).__name__} across env runners. Make one of them a subclass.",
            stacklevel=2,
        )


def is_atari(config: AlgorithmConfig) -> bool:
    """The public property makes the env to find out, which is slow or fails for other envs."""
    is_worth_asking = "ale_py" in sys.modules or "ale_py" in str(config.env)
    return bool(config.is_atari if is_worth_asking else config._is_atari)


def explicit_model_config(config: AlgorithmConfig) -> dict[str, Any]:
    """What the user passed as `model_config`; the public property mixes defaults in."""
    given = config._model_config
    return given if isinstance(given, dict) else dataclasses.asdict(given)


def changed_model_config(config: AlgorithmConfig) -> dict[str, Any]:
    """The same, without the fields of a dataclass that are at their defaults."""
    given = config._model_config
    if isinstance(given, dict):
        return given
    defaults = {field.name: field.default for field in dataclasses.fields(given)}
    defaults |= vars(DefaultModelConfig())
    return {name: value for name, value in vars(given).items() if value != defaults[name]}


def algorithms_model_config(config: AlgorithmConfig) -> dict[str, Any]:
    """What the algorithm adds to every module's config."""
    return config._model_config_auto_includes


def set_lookback(episode: SingleAgentEpisode, key: str, value: Nest) -> None:
    """Make `value` the output just before the episode's chunk; no public setter can add one."""
    buffer = episode.extra_model_outputs[key]
    if buffer.finalized:
        buffer.data = tree.map_structure(
            lambda x, column: np.concatenate([[x], column[buffer.lookback :]]), value, buffer.data
        )
    else:
        buffer.data = [value, *buffer.data[buffer.lookback :]]
    buffer.lookback = 1


def _registered(category: str, name: str) -> Any:
    """The registry has no getter."""
    return (
        _global_registry.get(category, name) if _global_registry.contains(category, name) else None
    )


#: The creator that `register_env` was given under a name, and the class that `share_model` was.
registered_env, shared_model = partial(_registered, ENV_CREATOR), partial(_registered, RLLIB_MODEL)


def as_env_class(creator: Callable[[Any], Any]) -> type:
    """Ray 2.53's runner for many agents calls a class, and takes a function for an env's id."""
    return type("Creator", (), {"__new__": lambda cls, context: creator(context)})


def share_model(name: str, cls: type) -> None:
    """With Tune's trials and remote runners, through the registry that the old catalog used."""
    _global_registry.register(RLLIB_MODEL, name, cls)


def make_env(config: AlgorithmConfig) -> Any:
    """The config's env, or None if only an env runner can make it."""
    creator = registered_env(config.env) if isinstance(config.env, str) else config.env
    return creator(EnvContext(config.env_config, worker_index=0)) if creator else None


def saved_connector_factories(config: Mapping[str, Any]) -> tuple[Any, Any]:
    """The env-to-module and module-to-env factories, which a config saves under private names."""
    return config.get("_env_to_module_connector"), config.get("_module_to_env_connector")


def freeze_statistics(connector: ConnectorV2) -> None:
    """RLlib's filter takes `update_stats` only in its constructor."""
    if isinstance(connector, MeanStdFilter):
        connector._update_stats = False


def advance_schedules(learner: Learner, env_steps: int) -> None:
    """A learner moves its schedules only after an update, so the first would use their start."""
    for optimizer, schedule in learner._optimizer_lr_schedules.items():
        if schedule is not None:
            learner._set_optimizer_lr(optimizer, lr=schedule.update(timestep=env_steps))
    if (entropy := getattr(learner, "entropy_coeff_schedulers_per_module", None)) is not None:
        for module_id, _ in learner.module.items():
            entropy[module_id].update(timestep=env_steps)
