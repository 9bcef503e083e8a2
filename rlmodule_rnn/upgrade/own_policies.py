"""Notes on a config which old policies its algorithm and its callbacks ask for."""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.utils import force_list

from rlmodule_rnn import _ray
from rlmodule_rnn._old_stack.policies import ALGORITHM_UPDATES
from rlmodule_rnn._old_stack.table import HOOKS_NEVER_CALLED
from rlmodule_rnn.policies import choosing
from rlmodule_rnn.policies.choosing import check_policy, is_ported_policy, stock_policy
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.upgrade.callbacks import OnLearn, training_hooks
from rlmodule_rnn.upgrade.old_names import with_old_names

#: Scripts also pass `type(algorithm.get_policy())`, for one more of the same.
_STOCK = (
    "ray.rllib.algorithms.",
    "ray.rllib.policy.policy_template",
    "rlmodule_rnn.upgrade.handles.",
)


def _checked(cls: Any, config: AlgorithmConfig, owner: str) -> Any:
    if cls is None or cls is stock_policy(config):
        return None
    if not is_ported_policy(cls):
        raise ValueError(
            f"{owner} has the Policy {getattr(cls, '__name__', cls)}, which the new stack cannot "
            "run. If it inherits from the torch policy of PPO, APPO or IMPALA, run `migrate` on "
            "its file. Otherwise port it as `migrate explain M506` says."
        )
    check_policy(cls, config)
    return cls


def note_policy(config: AlgorithmConfig, name: str, cls: Any, settings: Mapping[str, Any]) -> None:
    is_stock = getattr(cls, "__module__", "").startswith(_STOCK)
    entry = _checked(None if is_stock else cls, config, f"Policy {name!r}"), dict(settings)
    if any(entry):
        earlier = getattr(config, choosing.OWN_POLICIES, {})
        setattr(config, choosing.OWN_POLICIES, earlier | {name: entry})


def note_default_policy(config: AlgorithmConfig, algorithm: Any) -> None:
    owners = [cls for cls in algorithm.__mro__ if "get_default_policy_class" in vars(cls)]
    rllibs = next(cls for cls in owners if cls.__module__.startswith("ray."))
    if owners[0] is not rllibs:
        # Until Ray 2.2 it was no class method.
        is_bound = inspect.ismethod(algorithm.get_default_policy_class)
        asked = algorithm if is_bound else object.__new__(algorithm)
        cls = asked.get_default_policy_class(with_old_names(config, {}))
        if is_ported_policy(cls) or cls is not rllibs.get_default_policy_class(config):
            setattr(config, choosing.DEFAULT_POLICY, _checked(cls, config, owners[0].__name__))


def note_hooks(config: AlgorithmConfig, has_adapter: bool) -> None:
    classes = [cls for cls in force_list(config.callbacks_class) if inspect.isclass(cls)]
    if not (hooks := training_hooks(classes)):
        return
    if not (has_adapter and stock_policy(config) and _ray.specs_of(config, PortedModule)):
        for name in sorted(hooks):
            warnings.warn(
                f"`{name}` is called only for ported models under PPO, APPO, IMPALA and PG. Here "
                f"its work belongs in {HOOKS_NEVER_CALLED[name]}.",
                stacklevel=4,
            )
        return
    default = getattr(config, choosing.DEFAULT_POLICY, None) or stock_policy(config)
    setattr(config, choosing.DEFAULT_POLICY, default)
    if "on_learn_on_batch" in hooks:
        setattr(config, choosing.ON_LEARN, partial(OnLearn, classes))


def with_updates(algorithm: Any, given: Mapping[str, Any]) -> type:
    """A subclass, from the arguments that only name its policy and its defaults."""
    given = {key: value for key, value in given.items() if value is not None}
    if unknown := sorted(given.keys() - ALGORITHM_UPDATES):
        raise TypeError(
            f"`with_updates` cannot run {unknown} on the new stack. Move that code to the "
            "`setup` or `training_step` of a subclass."
        )

    def get_default_policy_class(cls: type, config: AlgorithmConfig) -> Any:
        if "validate_config" in given:
            given["validate_config"](config)
        chosen = given["get_policy_class"](config) if "get_policy_class" in given else None
        return chosen or given.get("default_policy") or algorithm.get_default_policy_class(config)

    members: dict[str, Any] = {"get_default_policy_class": classmethod(get_default_policy_class)}
    if "default_config" in given:
        members["get_default_config"] = classmethod(
            lambda cls: copy.deepcopy(given["default_config"])
        )
    return type(
        given.get("name", algorithm.__name__), (algorithm,), members | {"__module__": "__main__"}
    )
