"""What the original script's config resolves to, for each of its policies."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ray.tune.registry import RLLIB_MODEL, _global_registry

from migrate.sandbox.child.sampler import IN_MODEL_ONLY, MODEL_SWITCHES, WORKER_SETTINGS
from migrate.verify.script.old_postprocessing import OwnCode

_BUILDERS = (
    "callbacks checkpointing debugging env_runners environment evaluation experimental exploration "
    "fault_tolerance framework multi_agent offline_data reporting resources rl_module rollouts "
    "training update_from_dict"
).split()
_OF_SAC = ("twin_q", "initial_alpha", "target_entropy")
_OF_SAC_NETWORKS = ("policy_model_config", "q_model_config", "policy_model", "Q_model")
_OF_HEADS = ("hiddens", "dueling", "num_atoms", "noisy", "v_min", "v_max", "sigma0")


def take_old_settings() -> None:
    """Lets the installed Ray's builders take what they now refuse, and just keep it."""
    classes = [importlib.import_module("ray.rllib.algorithms").AlgorithmConfig]
    for cls in classes:
        classes += cls.__subclasses__()
        for name in _BUILDERS:
            if name in vars(cls) or cls is classes[0]:
                setattr(cls, name, _lenient(vars(cls).get(name), name == "update_from_dict"))


def _lenient(method: Any, takes_a_dict: bool) -> Callable[..., object]:
    def build(self: object, *args: Any, **kwargs: Any) -> object:
        with contextlib.suppress(Exception):
            return method(self, *args, **kwargs)
        given = dict(*args, **kwargs) if takes_a_dict else kwargs
        vars(self).update(merged({key: vars(self).get(key) for key in given}, given))
        return self

    return functools.wraps(method)(build) if method else build


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """As RLlib merges configs: a dict with another `type` replaces the one before."""
    result = dict(first)
    for key, value in second.items():
        old = result.get(key)
        is_same_kind = isinstance(value, dict) and isinstance(old, dict) and key != "policies"
        is_same_kind = is_same_kind and value.get("type", old.get("type")) == old.get("type")  # type: ignore[union-attr]
        result[key] = merged(old, value) if is_same_kind else value  # type: ignore[arg-type]
    return result


def defaults_of(algorithm: Any) -> Any:
    """A config object, or before Ray 2.2 a dict."""
    return getattr(algorithm, "get_default_config", lambda: algorithm._default_config)()


def _as_dict(config: Any) -> dict[str, Any]:
    return dict(config if isinstance(config, dict) else config.to_dict())


def resolved(algorithm: object, given: Any, env: object, is_its_own_ray: bool) -> dict[str, Any]:
    defaults = defaults_of(algorithm)
    if is_its_own_ray and isinstance(given, dict) and hasattr(defaults, "update_from_dict"):
        given = defaults.update_from_dict(given)
    values = merged(_as_dict(defaults), _as_dict(given or {}))
    values.update(values.pop("multiagent", None) or {})
    values["env"] = env or values.get("env")
    if is_its_own_ray and hasattr(given, "get_rollout_fragment_length"):
        values["rollout_fragment_length"] = given.get_rollout_fragment_length()
    return values


def policies_of(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each policy's settings."""
    given = values.get("policies") or ["default_policy"]
    policies = {}
    for name in given:
        spec = given[name] if isinstance(given, Mapping) else None
        own = spec[3] if isinstance(spec, (tuple, list)) else getattr(spec, "config", None)
        policies[name] = merged(values, _as_dict(own or {}))
    return policies


def model_of(values: dict[str, Any], has_q_heads: bool) -> tuple[type | None, dict[str, Any]]:
    """The class, or None for RLlib's own, and the settings that a `Sampler` takes."""
    config = dict(values["model"])
    for key in MODEL_SWITCHES:
        config[key + IN_MODEL_ONLY] = bool(config.get(key) and not values.get(key))
        config[key] = bool(values.get(key))
    if isinstance(values.get("vf_share_layers"), bool):
        config["vf_share_layers"] = values["vf_share_layers"]
    if has_q_heads:
        config["q_heads"] = {key: values[key] for key in _OF_HEADS if key in values}
        if (values.get("exploration_config") or {}).get("type") == "ParameterNoise":
            config["q_heads"]["layer_norm"] = True
    if "twin_q" in values:
        config["sac_heads"] = {key: values[key] for key in _OF_SAC if key in values}
        config.update({k: values[k] for k in _OF_SAC_NETWORKS if isinstance(values.get(k), dict)})
    cls = config.pop("custom_model", None) or None
    if isinstance(cls, str) and _global_registry.contains(RLLIB_MODEL, cls):
        cls = _global_registry.get(RLLIB_MODEL, cls)
    elif isinstance(cls, str):
        module, _, name = cls.rpartition(".")
        config["custom_model"], cls = cls, getattr(importlib.import_module(module), name)
    assert cls is None or inspect.isclass(cls), f"its custom_model is {cls!r}"
    return cls, {"model_config": config, **{k: values[k] for k in WORKER_SETTINGS if k in values}}


def own_code(algorithm: Any, values: dict[str, Any], name: str) -> OwnCode:
    """`values` are those of the policy."""
    given = values.get("policies")
    spec = given[name] if isinstance(given, Mapping) and given else None
    cls = spec[0] if isinstance(spec, (tuple, list)) else getattr(spec, "policy_class", None)
    stock: Any = next(c for c in type(algorithm).__mro__ if c.__module__.startswith("ray."))
    for_torch = {**values, "framework": "torch"}
    cls = cls or algorithm.get_default_policy_class(for_torch)
    rllibs = stock.get_default_policy_class
    is_stock = cls is (
        rllibs(for_torch) if inspect.ismethod(rllibs) else rllibs(algorithm, for_torch)
    )
    defaults = stock.get_default_config()
    known = {*_as_dict(defaults), *dir(type(defaults))}
    settings = {key: x for key, x in values.items() if key not in known and key[0] != "_"}
    hook = getattr(values.get("callbacks"), "on_postprocess_trajectory", None)
    is_own = hook and (not hook.__module__.startswith("ray.") or "Multi" in hook.__qualname__)
    callbacks, has_ids = values["callbacks"]() if is_own else None, values.get("enable_connectors")
    return OwnCode(None if is_stock else cls, callbacks, settings, name, has_ids)
