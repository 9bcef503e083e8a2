"""`old_config`: a config that answers to the old stack's names, with its defaults."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ray import tune
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils.from_config import NotProvided

from rlmodule_rnn._old_stack.table import (
    BUILDER_METHODS,
    OBSOLETE,
    RENAMED,
    RENAMED_METHODS,
    UNSET,
    UNSUPPORTED,
    checked_version,
    is_among,
)
from rlmodule_rnn._ray import stock
from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn.upgrade.defaults import apply_old_defaults
from rlmodule_rnn.upgrade.settings import AS_DUMPED, renamed
from rlmodule_rnn.upgrade.table import has_search

Config = TypeVar("Config", bound=AlgorithmConfig)

#: Those that may be given an old setting.
_BUILDERS = BUILDER_METHODS.keys() - {"api_stack", "callbacks", "python_environment"}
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
    attributes = vars(config.copy(copy_frozen=False))
    old = blank(type(config))
    vars(old).update(attributes)
    for name in RENAMED.keys() & attributes.keys():  # As a subclass's constructor may have set.
        if not is_among(attributes[name], (None, UNSET)):
            vars(old).update({name: UNSET, RENAMED[name]: attributes[name]})
    apply_old_defaults(old, checked_version(written_for), is_fresh=True)
    return old


def blank(cls: type) -> Any:
    """An object without attributes. Pickled configs name this function by its path."""
    return object.__new__(mixed(OldNames, cls))


class OldNames:
    """Goes before an AlgorithmConfig among the bases."""

    def __getattribute__(self, name: str) -> Any:
        if name in _OFF:
            return vars(self).get(name) is True
        return super().__getattribute__(RENAMED.get(name, name))

    def __getattr__(self, name: str) -> Any:
        if name not in UNSUPPORTED or UNSUPPORTED[name].only:
            return super().__getattribute__(RENAMED.get(name, name))  # Raises the usual error.
        return next(iter(UNSUPPORTED[name].harmless), None)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in OBSOLETE or (name in RENAMED and is_among(value, (None, UNSET))):
            vars(self)[name] = value
        else:
            super().__setattr__(RENAMED.get(name, name), value)

    def __setitem__(self, key: str, value: Any) -> None:
        if key in RENAMED or key in OBSOLETE:
            setattr(self, key, value)
        else:
            stock(super()).__setitem__(key, value)

    def __getitem__(self, key: str) -> Any:
        return stock(super()).__getitem__(RENAMED.get(key, key))

    def __reduce_ex__(self, protocol: Any) -> Any:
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

    def build_algo(self, env: Any = None, logger_creator: Any = None, use_copy: bool = True) -> Any:
        config = self._upgraded()
        return config.algo_class(config=config, env=env, logger_creator=logger_creator)

    build = build_algo


def plain_copy(config: Any) -> Any:
    """A copy that can be changed, and that has only RLlib's names."""
    copy = config.copy(copy_frozen=False)
    if not isinstance(copy, OldNames):
        return copy
    plain: Any = object.__new__(type(copy).__bases__[-1])
    vars(plain).update(vars(copy))
    return plain


def _parameters(cls: type, method: str) -> set[str]:
    functions = (vars(base)[method] for base in cls.__mro__ if method in vars(base))
    return {name for function in functions for name in inspect.signature(function).parameters}


def _builder(method: str) -> Callable[..., Any]:
    def build(self: Any, *args: Any, **settings: Any) -> Any:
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
