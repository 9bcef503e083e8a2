"""What `configure` does for ports: gives them what the old stack took from the config."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

from ray import tune
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlmodule_rnn import _ray
from rlmodule_rnn._old_stack.sac import SAC_HEADS, SAC_SETTINGS
from rlmodule_rnn._old_stack.switches import MODEL_SWITCHES, with_switches_of
from rlmodule_rnn._old_stack.table import HEAD_SETTINGS
from rlmodule_rnn._ray.remnants import old_setting
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.ported.catalog import BuiltInModel
from rlmodule_rnn.ported.q_heads import Q_HEADS, QHeads
from rlmodule_rnn.ported.sac import SACTorchModel

_LIBRARIES = ("ray.", "rlmodule_rnn.", "torch.")
_OF_STATE = {"get_initial_state", "initial_state_list", "state_as_dict"}
_OF_HISTORY = {"view_requirements", "prev_actions", "prev_rewards", "PREV_ACTIONS", "PREV_REWARDS"}


def prepare_ports(config: AlgorithmConfig, specs: Sequence[RLModuleSpec]) -> None:
    if specs and record_of(config).has_q_critics:
        _refuse_models_without_critics(specs)
        _pass_on(config, SAC_HEADS, [key for key in SAC_SETTINGS if hasattr(config, key)])
    if specs and record_of(config).has_q_heads:
        _pass_on(config, Q_HEADS, HEAD_SETTINGS)
    for spec in specs:
        _keep_old_stack_behaviour(config, spec)
        _check_heads(config, spec)


def may_read_earlier_steps(cls: type, model_config: dict[str, Any]) -> bool:
    """By the names in its code, since it cannot be built without the env's spaces.

    A wrong yes costs prioritized replay. After a wrong no, the learner says what to set.
    """
    if model_config.get("use_lstm") or model_config.get("use_attention"):
        return True
    own = (base for base in cls.__mro__ if not base.__module__.startswith(_LIBRARIES))
    for name, member in (item for base in own for item in vars(base).items()):
        if code := getattr(inspect.unwrap(member) if callable(member) else None, "__code__", None):
            words = {*code.co_names, *(x for x in code.co_consts if isinstance(x, str))}
            if words & _OF_HISTORY or (name in _OF_STATE and set(code.co_names) - _OF_STATE):
                return True
    return False


def model_config_of(spec: RLModuleSpec) -> dict[str, Any]:
    given: Any = spec.model_config or {}
    return given if isinstance(given, dict) else dataclasses.asdict(given)


def _keep_old_stack_behaviour(config: AlgorithmConfig, spec: RLModuleSpec) -> None:
    if switches := {key: True for key in MODEL_SWITCHES if getattr(config, key, False)}:
        spec.model_config = with_switches_of(switches, model_config_of(spec))
    given = config.model_config | model_config_of(spec)
    defaults = old_setting(_ray.stock_config(config), "model")
    for key, value in old_setting(config, "model").items():
        if key not in (*given, *MODEL_SWITCHES, "custom_model") and value != defaults.get(key):
            raise ValueError(
                f"`{key}` is set in `training(model=...)`, which the new stack ignores. Pass that "
                "dict as the spec's `model_config` instead."
            )
    if record_of(config).old_shares_layers and not dataclasses.is_dataclass(spec.model_config):
        # APPO shared the value layers by default, and no longer does.
        chosen = _ray.explicit_model_config(config).get("vf_share_layers", True)
        spec.model_config = {"vf_share_layers": chosen, **(spec.model_config or {})}
    if config.num_learners > 1:
        # The old stack tolerated layers that the forward pass never uses.
        ddp_kwargs = {"find_unused_parameters": True, **config.torch_ddp_kwargs}
        config.framework(torch_ddp_kwargs=ddp_kwargs)


def _refuse_models_without_critics(specs: Sequence[RLModuleSpec]) -> None:
    for cls in (spec.module_class for spec in specs):
        if cls is not BuiltInModel and not issubclass(cls, SACTorchModel):
            raise ValueError(
                f"SAC cannot train {cls.__name__} by itself, as it has no critics of actions. Name "
                "it as the `custom_model` in `policy_model_config` or `q_model_config`, or use "
                "`rlmodule_rnn.recurrent_sac_spec`."
            )


def _pass_on(config: AlgorithmConfig, name: str, keys: Iterable[str]) -> None:
    def passed_on(key: str) -> Any:
        value = getattr(config, key)
        parts = value if isinstance(value, (list, tuple)) else [value]
        if all(_ray.search_choices(part) is None for part in parts):
            return value
        # A second copy of a search space would be drawn from on its own.
        return tune.sample_from(lambda trial: trial[key])

    heads = {key: passed_on(key) for key in keys}
    config.rl_module(model_config=_ray.explicit_model_config(config) | {name: heads})


def _check_heads(config: AlgorithmConfig, spec: RLModuleSpec) -> None:
    """A spec has heads of its own if it comes from a checkpoint, or from a policy's settings."""
    own, name = model_config_of(spec).get(Q_HEADS), getattr(spec.module_class, "__name__", "")
    if not isinstance(own, dict):
        return
    if not record_of(config).has_q_heads:
        raise ValueError(
            f"This spec gives {name} Q heads, which {type(config).__name__} cannot train. Use "
            f"DQNConfig, or remove `{Q_HEADS}` from its model config."
        )
    # The loss reads these from the config.
    for key in ("num_atoms", "v_min", "v_max") if own.get("num_atoms", 1) > 1 else ("num_atoms",):
        if (value := own.get(key, getattr(QHeads, key))) != getattr(config, key):
            raise ValueError(
                f"The spec gives {name} Q heads with `{key}={value}`, but the config has "
                f"{getattr(config, key)}. Set `training({key}={value})`."
            )
