"""Which modules learn through an old policy, and how that policy is built."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module import RLModule

from rlmodule_rnn._old_stack.policies import UNCALLED_METHODS
from rlmodule_rnn._old_stack.table import RENAMED, SCHEDULES, WRITTEN_FOR, precedes
from rlmodule_rnn.algorithms import UPGRADED, record_of
from rlmodule_rnn.policies.base import TorchPolicy
from rlmodule_rnn.policies.stock import STOCK_POLICIES
from rlmodule_rnn.ported.adapter.distribution import ForModel
from rlmodule_rnn.ported.construction import has_own
from rlmodule_rnn.ported.defaults import with_defaults
from rlmodule_rnn.ported.module import PortedModule

#: Attributes of a config. The algorithm's own policy class, or its stock one for the callbacks.
DEFAULT_POLICY = "default_policy_class"
#: By policy id, its class or None, and the settings that it was given.
OWN_POLICIES = "own_policies"
#: A class whose objects are called in place of `on_learn_on_batch`.
ON_LEARN = "on_learn_on_batch_class"


def is_ported_policy(cls: object) -> bool:
    return TorchPolicy in getattr(cls, "__mro__", ())


def stock_policy(config: AlgorithmConfig) -> Any:
    """None for an algorithm that runs no old policy."""
    ours = (cls for cls in type(config).__mro__ if cls.__module__.startswith("rlmodule_rnn."))
    rebuilt = filter(UPGRADED.get, (cls.__name__.removesuffix("Config") for cls in ours))
    return STOCK_POLICIES.get(next(rebuilt, record_of(config).name))


def _uncalled_methods(cls: type) -> Iterator[str]:
    for base in (base for base in cls.__mro__ if not base.__module__.startswith("rlmodule_rnn.")):
        for name in sorted(vars(base).keys() & UNCALLED_METHODS):
            code = getattr(inspect.unwrap(getattr(base, name)), "__code__", None)
            if code is None or set(code.co_names) - {"super", name}:
                yield name


def check_policy(cls: type, config: AlgorithmConfig) -> None:
    if stock_policy(config) is None:
        raise ValueError(
            f"{record_of(config).name} cannot run {cls.__name__}. Only {', '.join(STOCK_POLICIES)} "
            "run a Policy that learns."
        )
    if lost := list(_uncalled_methods(cls)):
        raise ValueError(
            f"The new stack would not call {lost} of {cls.__name__}. Move that code as `migrate "
            "explain M506` says, and remove those methods."
        )


def policy_for(config: AlgorithmConfig, name: str, module: RLModule) -> TorchPolicy | None:
    """None for a module that the new stack's own loss serves."""
    own_class, own_settings = getattr(config, OWN_POLICIES, {}).get(name, (None, {}))
    cls = own_class or getattr(config, DEFAULT_POLICY, None)
    if not isinstance(module, PortedModule) or module.learns_q_values:
        if cls and cls not in STOCK_POLICIES.values() and not hasattr(module, "is_scripted"):
            raise ValueError(f"{cls.__name__} needs a ported model, not {type(module).__name__}.")
        return None
    if isinstance(module.action_dist_cls, ForModel) or has_own(module, "custom_loss"):
        cls = cls or stock_policy(config)
    if cls is None:
        return None
    policy: Any = object.__new__(cls)
    vars(policy)["_module"] = module
    settings = _settings(config.get_config_for_module(name), module)
    settings |= {
        key: x for key, x in own_settings.items() if key not in (*_OURS, *SCHEDULES.values())
    }
    policy.__init__(module.obs_space, module._boundary.action_space, settings)
    return policy


#: What a policy's own settings do not override, since they have been merged already.
_OURS = ("model", "framework")


def _settings(config: AlgorithmConfig, module: PortedModule) -> dict[str, Any]:
    """The dict that an old policy had, with each setting under all its names."""
    settings = {**vars(config), "lambda": config.get("lambda_", 1.0), "framework": "torch"}
    settings |= {old: settings[new] for old, new in RENAMED.items() if new in settings}
    settings["train_batch_size"] = config.total_train_batch_size
    settings["model"] = with_defaults(module._rllib_arguments["model_config"])
    settings["enable_connectors"] = not precedes(settings.get(WRITTEN_FOR, ""), 2, 3)
    for old, new in SCHEDULES.items():
        if isinstance(points := settings.get(new), list):
            settings[new], settings[old] = points[0][1], points
        else:
            settings[old] = None
    return settings
