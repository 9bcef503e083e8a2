"""The config of a built algorithm, worker or policy, which also answers to the old names."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cache
from typing import Any

from ray.rllib.policy.policy import PolicySpec

from rlmodule_rnn._old_stack.table import RENAMED, SCHEDULES
from rlmodule_rnn.ported.defaults import MODEL_DEFAULTS, with_defaults
from rlmodule_rnn.upgrade.envs.spaces import declared_spaces

_MULTIAGENT = ("policy_mapping_fn", "policies_to_train", "count_steps_by")


class _OldNames:
    """Only this one object has them. Its copies, which RLlib validates, are plain configs."""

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
        return super().__getattribute__(RENAMED.get(name, name))

    def __getitem__(self: Any, key: str) -> Any:
        return super().__getitem__(RENAMED.get(key, key))  # type: ignore[misc]

    def __setitem__(self: Any, key: str, value: Any) -> None:
        raise TypeError(
            f"Setting `config[{key!r}]` on a built algorithm or policy changes nothing on the new "
            "stack. Set it before building, or give `lr` and `entropy_coeff` a schedule."
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        return object.__new__, (type(self).__bases__[-1],), dict(vars(self))

    def get_state(self) -> dict[str, Any]:
        return copy.copy(self).get_state()


@cache
def _class_for(plain: type) -> type:
    return type(plain.__name__, (_OldNames, plain), {"__slots__": ("_old_model",)})


def with_old_names(config: Any, model_config: Mapping[str, Any]) -> Any:
    """A second face of `config`: both objects have the same `__dict__`."""
    face: Any = object.__new__(_class_for(copy.copy(config).__class__))
    model = {key: value for key, value in model_config.items() if key in MODEL_DEFAULTS}
    object.__setattr__(face, "__dict__", vars(config))
    object.__setattr__(face, "_old_model", with_defaults(model))
    return face
