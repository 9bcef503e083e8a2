"""Turns the old `model` dicts of a config and of its policies into specs."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModule, RLModuleSpec

from rlmodule_rnn._old_stack.sac import networks_in
from rlmodule_rnn._old_stack.switches import from_old_model
from rlmodule_rnn._old_stack.table import ATTRIBUTES, PER_MODULE, SCHEDULES, SHARED_BY_MODULES, same
from rlmodule_rnn._ray import explicit_spec, has_search, search_choices, stock_config
from rlmodule_rnn._ray.remnants import PolicySpec, old_setting
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.ported.catalog import BuiltInModel, class_named
from rlmodule_rnn.ported.defaults import is_import_path
from rlmodule_rnn.ported.distributions import distribution_named, not_ported
from rlmodule_rnn.upgrade.own_policies import note_policy
from rlmodule_rnn.upgrade.scripted import (
    ScriptedModule,
    ToTrain,
    is_scripted,
    is_trained,
    learning_method,
    scripted_spec,
)
from rlmodule_rnn.upgrade.search_spaces import for_each_choice
from rlmodule_rnn.upgrade.settings import translated

Model = dict[str, Any]
#: A policy's own model, or the spec of a scripted one.
Own = Any
#: The attribute of a config that holds its own `model` dict, where its policies have theirs.
SHARED_MODEL = "shared_model"


def take_model(settings: dict[str, Any], defaults: Mapping[str, Any]) -> Any:
    """Remove the model's settings, and return those that differ from `defaults`."""
    shared = settings.pop("vf_share_layers", None)

    def chosen(model: Mapping[str, Any] | None) -> Model:
        # Ray 1's PPO had this one outside the dict, from where it overrode the one inside.
        outer = {} if shared is None or same(shared, -1) else {"vf_share_layers": shared}
        merged = from_old_model(model or {}) | outer
        return {k: v for k, v in merged.items() if k not in defaults or not same(v, defaults[k])}

    return for_each_choice(settings.pop("model", None), "model", chosen)


def split_policies(
    config: AlgorithmConfig, algorithm: str, shared: Any, old: Mapping[str, Any]
) -> dict[str, Own]:
    """Move each policy's settings to where the new stack reads them, and return their models.

    `old` has the config's settings as they were given.
    """
    if not isinstance(config.policies, dict):
        config.multi_agent(policies=config.policies)
    models: dict[str, Own] = {}
    defaults, policies, by_policy = stock_config(config), {}, {}
    inherited = (
        {} if search_choices(shared) is not None else old_setting(defaults, "model") | shared
    )
    for name, given in config.policies.items():
        spec = given if isinstance(given, PolicySpec) else PolicySpec(*given)
        policies[name] = PolicySpec(None, spec.observation_space, spec.action_space)
        own = spec.config.to_dict() if isinstance(spec.config, AlgorithmConfig) else spec.config
        if is_scripted(spec.policy_class):
            _refuse_to_train(config, name, spec.policy_class)
            models[name] = scripted_spec(spec.policy_class, own or {}, config)
            continue
        note_policy(config, name, spec.policy_class, own or {})
        settings = by_policy[name] = translated(_with_schedules(own or {}, old), algorithm, config)
        models[name] = take_model(settings, inherited)
        if has_search(models[name]):
            raise ValueError(
                f"The model of policy {name!r} holds a search space, which Tune cannot see inside "
                "a spec. Search over whole `MultiRLModuleSpec`s as `rl_module_spec` instead."
            )
    for key in SHARED_BY_MODULES if by_policy else ():
        _share(config, key, by_policy)
    for name, settings in by_policy.items():
        if overrides := own_settings(config, settings):
            config.rl_module(algorithm_config_overrides_per_module={name: overrides})
    config.multi_agent(policies=policies)
    return models


def _with_schedules(own: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    """A policy inherited a schedule and its fixed value apart, and the schedule won."""
    settings = dict(own)
    for pair in SCHEDULES.items():
        if not settings.keys().isdisjoint(pair):
            settings = {key: shared[key] for key in pair if key in shared} | settings
    return settings


def own_settings(config: AlgorithmConfig, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a policy's settings that its module has for itself."""
    given = {"lambda" if key == "lambda_" else key: value for key, value in settings.items()}
    keys = filter(given.__contains__, (*PER_MODULE, *record_of(config).discounts_per_module))
    return {key: given[key] for key in keys if not same(given[key], config.get(key))}


def _refuse_to_train(config: AlgorithmConfig, name: str, policy_class: type) -> None:
    if is_trained(config, name) and (method := learning_method(policy_class)):
        raise ValueError(
            f"Policy {name!r} learns in `{policy_class.__name__}.{method}`, which the new stack "
            "never calls. Move that to a Learner, or leave the policy out of `policies_to_train`."
        )


def without_scripted(config: AlgorithmConfig, chosen: ToTrain | None) -> Any:
    """`policies_to_train`, less the modules that have nothing to learn."""
    specs = getattr(explicit_spec(config), "rl_module_specs", {})
    scripted = {name for name, spec in specs.items() if spec.module_class is ScriptedModule}
    if not scripted:
        return chosen
    if chosen is None or callable(chosen):
        return lambda name, batch=None: name not in scripted and (not chosen or chosen(name, batch))
    return [name for name in chosen if name not in scripted]


def shared_model(config: AlgorithmConfig) -> Model:
    """The config's own `model` dict, without the changes of any policy."""
    spec = explicit_spec(config)
    if isinstance(spec, MultiRLModuleSpec):
        return config.model_config | getattr(config, SHARED_MODEL, {})
    own = getattr(spec, "model_config", None)
    is_custom = getattr(spec, "module_class", None) not in (None, BuiltInModel)
    custom = {"custom_model": spec.module_class} if is_custom else {}
    return config.model_config | custom | (own if isinstance(own, dict) else {})


def _share(config: AlgorithmConfig, key: str, settings: dict[str, dict[str, Any]]) -> None:
    attribute = ATTRIBUTES.get(key, key)
    shared = getattr(config, attribute, None)
    values = {name: own.get(key, own.get(attribute, shared)) for name, own in settings.items()}
    first, *others = values.values()
    if not all(same(first, other) for other in others):
        if key in record_of(config).discounts_per_module:
            return
        raise ValueError(
            f"The policies differ in `{key}` ({values}), and the new stack has one value for all "
            "modules. Set it on the config itself, and remove it from the policies."
        )
    if not same(first, shared):
        setattr(config, attribute, first)


def set_specs(config: AlgorithmConfig, shared: Any, own: dict[str, Own]) -> None:
    def spec_for(model: Model) -> Any:
        if not any(own.values()):
            return spec_of(model)
        specs = {
            name: mine if isinstance(mine, RLModuleSpec) else spec_of(_merged(name, model, mine))
            for name, mine in own.items()
        }
        if search_choices(shared) is None and not has_search(shared.get("custom_model")):
            setattr(config, SHARED_MODEL, model)
        return MultiRLModuleSpec(rl_module_specs=specs)

    if search_choices(shared) is not None:
        if any(map(has_search, search_choices(shared) or ())):
            raise ValueError(
                "`model` is a search space with another inside it, which Tune cannot see inside a "
                "spec. Search over the dict's entries, or over whole dicts, but not both."
            )
        config.rl_module(rl_module_spec=for_each_choice(shared, "model", spec_for))
        return
    # Tune looks into the config's `model_config`, which RLlib merges into that of each spec.
    searched = {k: v for k, v in shared.items() if k != "custom_model" and has_search(v)}
    fixed = {key: value for key, value in shared.items() if key not in searched}
    if searched:
        config.rl_module(model_config=searched)
    spec = for_each_choice(
        shared.get("custom_model"),
        "custom_model",
        lambda chosen: spec_for(fixed | {"custom_model": chosen}),
    )
    config.rl_module(rl_module_spec=spec)


def _merged(name: str, shared: Model, own: Model) -> Model:
    options = "custom_model_config"
    if lost := own.get(options) and shared.get(options, {}).keys() - own[options].keys():
        warnings.warn(
            f"The `{options}` of policy {name!r} replaces the config's, as in Ray 2, so it lacks "
            f"{sorted(lost)}. Ray 1 merged the two: if you rely on that, repeat those keys.",
            stacklevel=2,
        )
    return shared | own


def spec_of(model: Model) -> RLModuleSpec:
    if given := model.get("custom_action_dist"):
        if not distribution_named(given):
            raise ValueError(not_ported(given))
        model = model | {"custom_action_dist": distribution_named(given)}
    for key, own in networks_in(model).items():
        if own.get("custom_model") and not is_import_path(own["custom_model"]):
            model = model | {key: own | {"custom_model": _module_class(own["custom_model"])}}
    rest = {k: v for k, v in model.items() if k != "custom_model" or is_import_path(v)}
    return RLModuleSpec(module_class=_module_class(model.get("custom_model")), model_config=rest)


def _module_class(chosen: object) -> type:
    if not chosen:
        return BuiltInModel
    chosen = class_named(chosen)
    if not (isinstance(chosen, type) and issubclass(chosen, RLModule)):
        raise ValueError(
            f"`custom_model` is {chosen}, which is not an RLModule. Run `migrate` on its file."
        )
    return chosen
