"""`upgrade_config`: one old config, dict or object, as a config for the new stack."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.utils import force_list
from ray.tune.registry import get_trainable_cls

from rlmodule_rnn import _ray
from rlmodule_rnn._old_stack.sac import NETWORKS
from rlmodule_rnn._old_stack.table import (
    ATTRIBUTES,
    SWITCHES,
    TRANSLATED,
    UNSUPPORTED,
    checked_version,
    precedes,
    same,
)
from rlmodule_rnn._ray import has_search
from rlmodule_rnn._ray.remnants import old_setting
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.configuring.completing import configure
from rlmodule_rnn.ported.defaults import copy_containers
from rlmodule_rnn.upgrade import r2d2
from rlmodule_rnn.upgrade.algorithms import upgrade_algorithm, upgraded_class
from rlmodule_rnn.upgrade.building import refuse_plain_algorithm, settings_for_the_adapter
from rlmodule_rnn.upgrade.models import (
    set_specs,
    split_policies,
    take_model,
    without_scripted,
)
from rlmodule_rnn.upgrade.old_names import plain_copy
from rlmodule_rnn.upgrade.q_learning import keep_old_exploration
from rlmodule_rnn.upgrade.runners import JSON_OUTPUT
from rlmodule_rnn.upgrade.settings import is_dump, translated
from rlmodule_rnn.upgrade.versions import (
    DEFAULTS_OF,
    WRITTEN_FOR,
    apply_old_defaults,
    keep_old_meanings,
)

# `config["lambda"] = 0.9` sets an attribute of that name, which nothing reads.
_OLD_ATTRIBUTES = (*TRANSLATED, *UNSUPPORTED, *ATTRIBUTES, "evaluation_config")


def upgrade_config(
    config: AlgorithmConfig | Mapping[str, Any],
    algorithm: str | type | None = None,
    *,
    written_for: str = "",
) -> AlgorithmConfig:
    """A new-stack config with the settings that `config` had on the old stack.

    Old names are translated, `model` becomes a spec, and `configure` is applied. A setting with no
    equivalent raises an error. A dict needs its `algorithm`, by class or by name. `config` itself
    is not changed, and Tune's search spaces in it are kept. `written_for` is the version of Ray
    that the code ran on, such as "1.13". A setting that is not given gets its old default. So
    does one that an object holds at the new default, unless the object is from `old_config`.
    """
    if not isinstance(config, (AlgorithmConfig, Mapping)):
        raise TypeError(f"`upgrade_config` takes a dict or an AlgorithmConfig, not {config!r}.")
    is_object = isinstance(config, AlgorithmConfig)
    upgraded = plain_copy(config if is_object else _default_config(algorithm))
    own = {} if is_object else copy_containers(dict(config))
    earlier = vars(upgraded) | own
    version = checked_version(written_for) or earlier.get(WRITTEN_FOR, earlier.get(DEFAULTS_OF, ""))
    name, defaults = record_of(upgraded).name, _ray.stock_config(upgraded)
    if DEFAULTS_OF not in own and WRITTEN_FOR not in own:
        changed = apply_old_defaults(upgraded, version, is_fresh=not (is_object or is_dump(own)))
        for key in changed.keys() & own.keys() if is_dump(own) else ():
            own[key] = changed[key] if same(own[key], vars(defaults).get(key)) else own[key]
    inherited = _take_old_attributes(upgraded, defaults)
    given = inherited | own
    if isinstance(own.get("model"), dict) and _ray.search_choices(own["model"]) is None:
        given["model"] = inherited.get("model", {}) | own["model"]
    if precedes(version, 2, 2):
        given = {NETWORKS.get(key, key): value for key, value in given.items()}
    settings = translated(given, name, defaults)
    model, gpus = (
        take_model(settings, old_setting(defaults, "model")),
        settings.pop("num_gpus", old_setting(defaults, "num_gpus")),
    )
    settings |= dict.fromkeys(SWITCHES, True) | {"framework": "torch"}
    upgraded.update_from_dict(settings)
    setattr(upgraded, WRITTEN_FOR, version)
    upgraded.algo_class = upgrade_algorithm(upgraded.algo_class)
    if upgraded.output and version:
        # RLlib now records one agent only, in another format and through a runner of its own.
        setattr(upgraded, JSON_OUTPUT, upgraded.output)
        upgraded.output = None
    _guard_adapted_settings(upgraded)
    _assign_gpus(upgraded, gpus, is_default=same(gpus, old_setting(defaults, "num_gpus")))
    keep_old_exploration(upgraded)

    own_models = split_policies(upgraded, name, model, given)
    has_model, record = bool(model) or any(own_models.values()), record_of(upgraded)
    if _ray.module_specs(upgraded) or _ray.explicit_model_config(upgraded):
        if has_model:
            raise ValueError(
                "This config has both the old `model` dict and `rl_module(...)`. Keep one of them."
            )
    elif record.trains_ports and (has_model or version or not record.has_q_critics):
        set_specs(upgraded, model, own_models)
    elif has_model:
        raise ValueError(
            f"{name} ignores the old `model` dict and cannot train a ported class. Describe the "
            "network with `rl_module(model_config=DefaultModelConfig(...))`, and remove `model`."
        )
    keep_old_meanings(upgraded)
    upgraded.policies_to_train = without_scripted(upgraded, upgraded.policies_to_train)
    if isinstance(upgraded, r2d2.R2D2Config):
        r2d2.add_burn_in(upgraded)
    return configure(upgraded)


def trainable_named(name: object) -> Any:
    """Tune's class of that name. Anything but a name stands for itself."""
    if name == "R2D2":
        r2d2.register()
    return (upgraded_class(name) or get_trainable_cls(name)) if isinstance(name, str) else name


def _guard_adapted_settings(config: AlgorithmConfig) -> None:
    hooks = force_list(config.callbacks_on_algorithm_init)
    if settings_for_the_adapter(config) and refuse_plain_algorithm not in hooks:
        config.callbacks_on_algorithm_init = [*hooks, refuse_plain_algorithm]


def _take_old_attributes(config: AlgorithmConfig, defaults: AlgorithmConfig) -> dict[str, Any]:
    """Resets them, and returns those that had been changed."""
    attributes, initial, given = vars(config), vars(defaults), {}
    for key in _OLD_ATTRIBUTES:
        if key in attributes:
            value = attributes.pop(key)
            if key in initial:
                attributes[key] = copy_containers(initial[key])
            if key not in initial or not same(value, initial[key]):
                given[key] = value
    for key in ("lr", "entropy_coeff", "input_"):
        if key in attributes:
            given.setdefault(key.rstrip("_"), attributes[key])
    return given


def _default_config(algorithm: type | str | None) -> AlgorithmConfig:
    cls = trainable_named(algorithm)
    config = cls.get_default_config() if hasattr(cls, "get_default_config") else None
    if not isinstance(config, AlgorithmConfig):
        raise TypeError(
            'A dict needs its algorithm, as in `upgrade_config(config, "PPO")`: a name or class '
            f"whose `get_default_config()` returns an AlgorithmConfig, not {algorithm!r}."
        )
    if isinstance(cls, type):
        config.algo_class = cls
    return config


def _assign_gpus(config: AlgorithmConfig, gpus: float, is_default: bool) -> None:
    if has_search(gpus):
        raise ValueError("`num_gpus` is a search space. Search over `num_gpus_per_learner`.")
    # IMPALA asks for one by default, also of a machine that has none.
    if (
        not gpus
        or old_setting(config, "_fake_gpus")
        or (is_default and not torch.cuda.is_available())
    ):
        return
    if config.num_gpus_per_learner:
        return
    if gpus <= 1:
        config.learners(num_gpus_per_learner=gpus)
        return
    config.learners(num_learners=int(gpus), num_gpus_per_learner=1)
    # The old size counted all GPUs together, and the new one is that of each learner.
    if has_search(config.minibatch_size):
        raise ValueError(
            "With several GPUs `minibatch_size` is now the size on each. Divide its search space "
            "by their number, and replace `num_gpus` by `num_learners` and `num_gpus_per_learner`."
        )
    if config.minibatch_size:
        config.minibatch_size = max(config.minibatch_size // int(gpus), 1)
