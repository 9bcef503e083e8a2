"""The table in `old_settings.toml`, and the groups of names in it."""

from __future__ import annotations

import sys
from importlib.resources import files
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TABLE = tomllib.loads((files(__package__) / "old_settings.toml").read_text("utf-8"))
RENAMED: dict[str, str] = TABLE["renamed"]
SCHEDULES: dict[str, str] = TABLE["schedules"]
UNSUPPORTED: dict[str, dict[str, Any]] = TABLE["unsupported"]
OBSOLETE = frozenset(TABLE["obsolete"])
TRAIN_PORTS = frozenset(TABLE["train_ports"])
#: The algorithms of `rlmodule_rnn.upgrade` carry these out.
ADAPTED = tuple(key for key, entry in UNSUPPORTED.items() if entry.get("adapted"))
RENAMED_METHODS = {"rollouts": "env_runners", "exploration": "env_runners"}
SWITCHES = frozenset({"enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"})
#: The new stack accepts these, and only `configure` gives another value an effect.
NEED_CONFIGURE = {"observation_filter": ("NoFilter",), "clip_rewards": (None, False)}
#: `upgrade_config` gives these their old effect.
TRANSLATED = (*RENAMED, *SCHEDULES, "model", "num_gpus", "vf_share_layers")
#: A config that has one of these was written for the old stack.
OLD_KEYS = frozenset(
    {*TRANSLATED, *OBSOLETE, "multiagent"}
    | {key for key, entry in UNSUPPORTED.items() if "only" not in entry}
) - {"render_env", "input", "optimizer"}

#: An algorithm that is known only at run time.
ANY = "?"
#: What an AlgorithmConfig holds in a retired attribute.
UNSET = -1
#: Dict keys whose attribute has another name.
ATTRIBUTES = {
    "callbacks": "callbacks_class",
    "framework": "framework_str",
    "input": "input_",
    "lambda": "lambda_",
}


def same(one: Any, other: Any) -> bool:
    """Equality that also takes arrays and layers, which are never equal to a default."""
    plain = (bool, int, float, str, list, tuple, dict)
    try:
        return one is other or (isinstance(one, plain) and bool(one == other))
    except (ValueError, RuntimeError):
        return False


def is_among(value: Any, others: Any) -> bool:
    return any(same(value, other) for other in others)
