"""The table in `old_settings.toml`, and the groups of names in it."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from rlmodule_rnn.algorithms import ANY, GROUPS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class Setting:
    """One row of `[settings]`. It has at most one of the first five columns."""

    #: Its new name, under which the same value means the same.
    now: str = ""
    #: The setting that now takes this schedule in place of a number.
    schedule_of: str = ""
    #: It chose between parts of the old stack, or concerns TensorFlow. No value changes learning.
    obsolete: bool = False
    #: `upgrade_config` has code of its own for it. This says what to do without that.
    by_hand: str = ""
    #: It has no equivalent, and this says what to do in its place.
    advice: str = ""

    #: The builder method that takes it now. Without one, it stays in the call that has it.
    method: str = ""
    #: The attribute of a config that holds it, if that has another name.
    attribute: str = ""
    #: No builder method takes it any more, whatever its value.
    rejected: bool = False
    #: Other libraries use this name too, so it proves nothing about a dict.
    common_word: bool = False
    #: The new stack reads it for each module...
    per_module: bool = False
    #: ...or once, although a policy could have its own.
    shared: bool = False
    #: Each has `algorithms`, a `value` and `why`, and may have `before`: the first Ray without it.
    old_defaults: Sequence[Mapping[str, Any]] = ()

    # The rest go with `advice`. Algorithms are listed by their names, or by those of `GROUPS`.

    #: The values that ask for nothing, beside None.
    harmless: Sequence[object] = ()
    #: It does not change what is learned.
    cosmetic: bool = False
    #: The algorithms of `rlmodule_rnn.upgrade` carry it out.
    adapted: bool = False
    #: A config for the new stack may have it too.
    still_there: bool = False
    #: The row applies to no other algorithms.
    only: Sequence[str] = ()
    #: These never read it, so it is dropped.
    ignored_by: Sequence[str] = ()
    #: For these `upgrade_config` converts it, if each key of `limits` has a listed value in it.
    translated: Sequence[str] = ()
    limits: Mapping[str, Any] = field(default_factory=dict)
    #: The key of `replay_buffer_config` that it is converted to.
    buffer_key: str = ""


def _setting(row: dict[str, Any]) -> Setting:
    for column in row.keys() & {"only", "ignored_by", "translated"}:
        row[column] = [name for word in row[column] for name in GROUPS.get(word, [word])]
    return Setting(**row)


def _column(name: str) -> dict[str, Any]:
    """By setting, where it is filled in."""
    return {key: value for key, row in SETTINGS.items() if (value := getattr(row, name))}


TABLE = tomllib.loads((files(__package__) / "old_settings.toml").read_text("utf-8"))
SETTINGS = {key: _setting(row) for key, row in TABLE["settings"].items()}
HOOKS_NEVER_CALLED: dict[str, str] = TABLE["hooks_never_called"]
EXAMPLE_ENVS: dict[str, str] = TABLE["example_envs"]

RENAMED: dict[str, str] = _column("now")
SCHEDULES: dict[str, str] = _column("schedule_of")
ATTRIBUTES: dict[str, str] = _column("attribute")
UNSUPPORTED = {key: SETTINGS[key] for key in _column("advice")}
OBSOLETE = frozenset(_column("obsolete"))
ADAPTED = tuple(_column("adapted"))
PER_MODULE = tuple(_column("per_module"))
SHARED_BY_MODULES = tuple(_column("shared"))
REJECTED_KEYWORDS = frozenset(_column("rejected"))
COMMON_WORDS = frozenset(_column("common_word"))
_OLD_DEFAULTS = _column("old_defaults")
#: The builder method of each new name.
HOMES = {(RENAMED | SCHEDULES).get(key, key): method for key, method in _column("method").items()}
#: `upgrade_config` gives these their old effect.
TRANSLATED = (*RENAMED, *SCHEDULES, *_column("by_hand"))
#: A config that has one of these was written for the old stack.
OLD_KEYS = frozenset(
    {*TRANSLATED, *OBSOLETE, "multiagent"}
    | {key for key, row in UNSUPPORTED.items() if not (row.only or row.still_there)}
)

SWITCHES = frozenset({"enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"})
#: The new stack accepts these, and only `configure` gives another value an effect.
NEED_CONFIGURE = {"observation_filter": ("NoFilter",), "clip_rewards": (None, False)}
#: The settings of DQN that shape its heads.
HEAD_SETTINGS = ("hiddens", "dueling", "num_atoms", "noisy", "v_min", "v_max", "sigma0")
#: A config that has one of these was written for the new one.
NEW_KEYS = frozenset(
    "rl_module_spec _rl_module_spec model_config model_config_dict env_to_module_connector "
    "module_to_env_connector learner_connector learner_class train_batch_size_per_learner".split()
)
#: Usual settings whose names did not change. They tell an RLlib config from other mappings.
UNCHANGED = frozenset(
    "action_space batch_mode broadcast_interval callbacks clip_actions clip_param clip_rewards "
    "compress_observations create_env_on_driver disable_env_checking double_q dueling "
    "entropy_coeff env env_config evaluation_config evaluation_duration_unit evaluation_interval "
    "evaluation_parallel_to_training framework gamma grad_clip hiddens kl_coeff kl_target lambda "
    "lambda_ log_level log_sys_usage lr n_step noisy normalize_actions num_atoms "
    "observation_filter observation_space output policies_to_train policy_mapping_fn "
    "preprocessor_pref remote_worker_envs replay_buffer_config seed target_network_update_freq "
    "tau use_critic use_kl_loss vf_clip_param vf_loss_coeff".split()
)
KNOWN = OLD_KEYS | UNCHANGED | SWITCHES | HOMES.keys() | UNSUPPORTED.keys()

#: Each builder method, with the settings that it takes by position.
BUILDER_METHODS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        "checkpointing debugging env_runners evaluation experimental exploration fault_tolerance "
        "learners multi_agent offline_data python_environment reporting resources rl_module "
        "rollouts training".split(),
        (),
    ),
    "api_stack": ("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"),
    "callbacks": ("callbacks",),
    "environment": ("env",),
    "framework": ("framework",),
}
RENAMED_METHODS = {"rollouts": "env_runners", "exploration": "env_runners"}
#: What an AlgorithmConfig holds in a retired attribute.
UNSET = -1


def same(one: object, other: object) -> bool:
    """Equality that also takes arrays and layers, which are never equal to a default."""
    plain = (bool, int, float, str, list, tuple, dict)
    try:
        return one is other or (isinstance(one, plain) and bool(one == other))
    except (ValueError, RuntimeError):
        return False


def is_among(value: object, others: Iterable[object]) -> bool:
    return any(same(value, other) for other in others)


def checked_version(version: object) -> str:
    if not (isinstance(version, str) and re.fullmatch(r"(\d+(\.\d+){0,2})?", version)):
        raise ValueError(f'`written_for` is a version of Ray such as "1.13", not {version!r}.')
    return version


def precedes(version: str, major: int, minor: int) -> bool | None:
    """None if `version` is too vague to say, as "2" is for 2.7."""
    parts = tuple(map(int, re.findall(r"\d+", version)))
    if not parts or (parts == (major,) and minor):
        return None
    return (*parts, 0) < (major, minor)


def old_defaults(algorithm: str, version: str) -> dict[str, Any]:
    """Those that are others now."""
    return {
        key: default["value"]
        for key, defaults in _OLD_DEFAULTS.items()
        for default in defaults
        if algorithm in (ANY, *default["algorithms"])
        and ("before" not in default or precedes(version, *default["before"]))
    }


#: The attribute that `upgrade_config` leaves on a config. It is "" if the version is not known.
WRITTEN_FOR = "written_for_ray"
#: On a config: `vf_clip_param` limits how far a value moves, as it did before Ray 1.12.
CLIPS_VALUE_CHANGES = "clips_value_changes"
