"""Configs that answer to the old stack's names: `old_config`, and those of built algorithms."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

from gymnasium import Env
from ray import tune
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.utils.from_config import NotProvided

from rlmodule_rnn._old_stack.switches import IN_MODEL_ONLY
from rlmodule_rnn._old_stack.table import (
    BUILDER_METHODS,
    OBSOLETE,
    RENAMED,
    RENAMED_METHODS,
    SCHEDULES,
    UNSET,
    UNSUPPORTED,
    checked_version,
    is_among,
)
from rlmodule_rnn._ray import has_search, stock
from rlmodule_rnn._ray.remnants import PolicySpec
from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn.ported.defaults import MODEL_DEFAULTS, with_defaults
from rlmodule_rnn.upgrade.envs.spaces import declared_spaces
from rlmodule_rnn.upgrade.loggers import Logger
from rlmodule_rnn.upgrade.members import view_as
from rlmodule_rnn.upgrade.settings import AS_DUMPED, renamed
from rlmodule_rnn.upgrade.versions import apply_old_defaults

Config = TypeVar("Config", bound=AlgorithmConfig)

#: Those that may be given an old setting.
_BUILDERS = BUILDER_METHODS.keys() - {"api_stack", "callbacks", "python_environment"}
_MULTIAGENT = ("policy_mapping_fn", "policies_to_train", "count_steps_by")
#: The old stack's switches to parts of the new one.
_OFF = ("_enable_learner_api", "_enable_new_api_stack", "_enable_rl_module_api")


def old_config(config: Config, *, written_for: str = "") -> Config:
    """A copy of a new `config` that takes the old stack's names too, and has its defaults.

    An old name and its new one are the same setting, so the last value that was set counts. Pass
    the finished config through `upgrade_config`, as its own `build` does.
    """
    if not isinstance(config, AlgorithmConfig):
        raise TypeError(
            f"`old_config` takes an AlgorithmConfig such as PPOConfig(), not {config!r}."
        )
    old = view_as(mixed(OldNames, type(config)), config.copy(copy_frozen=False))
    attributes = dict(vars(old))
    for name in RENAMED.keys() & attributes.keys():  # As a subclass's constructor may have set.
        if not is_among(attributes[name], (None, UNSET)):
            vars(old).update({name: UNSET, RENAMED[name]: attributes[name]})
    apply_old_defaults(old, checked_version(written_for), is_fresh=True)
    return old


def blank(cls: type) -> Any:
    """An object without attributes. Pickled configs name this function by its path."""
    return object.__new__(mixed(OldNames, cls))


class _Aliases:
    """Goes before an AlgorithmConfig among the bases, and reads each old name as its new one."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        return super().__getattribute__(RENAMED.get(name, name))

    def __getitem__(self, key: str) -> Any:
        return stock(super()).__getitem__(RENAMED.get(key, key))


class OldNames(_Aliases):
    """For a config that is still being written."""

    def __getattribute__(self, name: str) -> Any:
        return vars(self).get(name) is True if name in _OFF else super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        if name not in UNSUPPORTED or UNSUPPORTED[name].only:
            return super().__getattribute__(name)  # Raises the usual error.
        return next(iter(UNSUPPORTED[name].harmless), None)

    def __setattr__(self, name: str, value: object) -> None:
        if name in OBSOLETE or (name in RENAMED and is_among(value, (None, UNSET))):
            vars(self)[name] = value
        else:
            super().__setattr__(RENAMED.get(name, name), value)

    def __setitem__(self, key: str, value: object) -> None:
        if key in RENAMED or key in OBSOLETE:
            setattr(self, key, value)
        else:
            stock(super()).__setitem__(key, value)

    def __reduce_ex__(self, protocol: object) -> Any:
        return blank, (type(self).__bases__[-1],), dict(vars(self))

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Any:
        return stock(super()).update_from_dict(renamed(dict(config_dict.items())))

    def to_dict(self) -> dict[str, Any]:
        dump = stock(super()).to_dict()
        started = {new: dump[new] for new in RENAMED.values() if new in dump}
        for new in started:
            if has_search(dump[new]):  # Tune would search each copy by itself.
                started[new] = tune.sample_from(lambda spec, name=new: spec.config[name])
        aliases = {old: started[new] for old, new in RENAMED.items() if new in started}
        return dump | aliases | {AS_DUMPED: started}

    def items(self) -> Any:
        return stock(super()).to_dict().items()  # RLlib reads a config so, and rejects old names.

    def keys(self) -> Any:
        return stock(super()).to_dict().keys()

    def _upgraded(self) -> Any:
        from rlmodule_rnn.upgrade.config import upgrade_config  # Which names this class.

        return upgrade_config(self)

    def validate(self) -> None:
        self._upgraded().validate()

    def build_algo(
        self,
        env: str | Callable[..., Env] | None = None,
        logger_creator: Callable[..., Logger] | None = None,
        use_copy: bool = True,
    ) -> Any:
        config = self._upgraded()
        return config.algo_class(config=config, env=env, logger_creator=logger_creator)

    build = build_algo


def plain_copy(config: AlgorithmConfig) -> Any:
    """A copy that can be changed, and that has only RLlib's names."""
    own = config.copy(copy_frozen=False)
    return view_as(type(own).__bases__[-1], own) if isinstance(own, OldNames) else own


def _parameters(cls: type, method: str) -> set[str]:
    functions = (vars(base)[method] for base in cls.__mro__ if method in vars(base))
    return {name for function in functions for name in inspect.signature(function).parameters}


def _builder(method: str) -> Callable[..., Any]:
    def build(self: Any, *args: object, **settings: object) -> Any:
        accepted = _parameters(type(self), method)
        for key, value in list(settings.items()):
            is_retired = key in RENAMED or key in OBSOLETE or key == "vf_share_layers"
            is_retired |= key in UNSUPPORTED and not isinstance(value, dict)
            has_moved = key not in accepted and key in vars(self)
            if (is_retired or has_moved) and settings.pop(key) is not NotProvided:
                setattr(self, key, value)
        return getattr(super(OldNames, self), method)(*args, **settings)

    return build


for _name in _BUILDERS:
    setattr(OldNames, _name, _builder(RENAMED_METHODS.get(_name, _name)))


class _Built(_Aliases):
    """For the one config of a built algorithm. Its copies, which RLlib validates, are plain."""

    __slots__ = ()

    def __getattribute__(self: Any, name: str) -> Any:
        if name == "multiagent":
            policies = {
                name: PolicySpec(None, *own, {}) for name, own in declared_spaces(self).items()
            }
            return {key: getattr(self, key) for key in _MULTIAGENT} | {"policies": policies}
        if name == "model":
            return self._old_model
        if name == "num_gpus":
            return self.num_gpus_per_learner * max(self.num_learners, 1)
        if name in SCHEDULES:
            value = getattr(self, SCHEDULES[name], None)
            return value if isinstance(value, list) else None
        return super().__getattribute__(name)

    def __setitem__(self: Any, key: str, value: object) -> None:
        raise TypeError(
            f"Setting `config[{key!r}]` on a built algorithm or policy changes nothing on the new "
            "stack. Set it before building, or give `lr` and `entropy_coeff` a schedule."
        )

    def __reduce_ex__(self, protocol: object) -> Any:
        return object.__new__, (type(self).__bases__[-1],), dict(vars(self))

    def get_state(self) -> dict[str, Any]:
        return copy.copy(self).get_state()


@cache
def _class_for(plain: type) -> type:
    return type(plain.__name__, (_Built, plain), {"__slots__": ("_old_model",)})


def with_old_names(config: AlgorithmConfig, model_config: Mapping[str, Any]) -> Any:
    """A view of the config of a built algorithm, worker or policy."""
    view = view_as(_class_for(copy.copy(config).__class__), config)
    known = {*MODEL_DEFAULTS, *IN_MODEL_ONLY.values()}
    model = {key: value for key, value in model_config.items() if key in known}
    object.__setattr__(view, "_old_model", with_defaults(model))
    return view
