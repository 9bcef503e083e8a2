"""Compares the settings of the old run and the new by what they mean.

It does not use the codemod's table of settings, so that it can catch a fault in that table.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from rlmodule_rnn.algorithms import algorithm_named, record_named

Values = Mapping[str, Any]
#: The old stack's mark for a setting that had been retired.
_RETIRED = -1
_SAME_NAME = (
    "adam_epsilon batch_mode beta clip_actions clip_param count_steps_by double_q dueling env "
    "env_config explore gamma grad_clip hiddens initial_alpha kl_coeff kl_target n_step "
    "noisy normalize_actions num_atoms observation_filter seed sigma0 "
    "target_entropy target_network_update_freq tau td_error_loss_fn training_intensity twin_q "
    "use_critic use_gae use_kl_loss v_max v_min vf_clip_param vf_coeff vf_loss_coeff vtrace "
    "vtrace_clip_pg_rho_threshold vtrace_clip_rho_threshold"
).split()
#: A new name -> the names that it had, the latest first.
_RENAMED = {
    "lambda_": ("lambda", "lambda_"),
    "num_env_runners": ("num_env_runners", "num_rollout_workers", "num_workers"),
    "num_envs_per_env_runner": ("num_envs_per_env_runner", "num_envs_per_worker"),
    "total_train_batch_size": ("train_batch_size",),
}
_OF_BATCHES = {
    "minibatch_size": ("sgd_minibatch_size", "minibatch_size"),
    "num_epochs": ("num_sgd_iter", "num_epochs"),
}
#: A key of the buffer -> its old keys, there or at the top of the config.
_OF_BUFFERS = {
    "capacity": ("buffer_size", "capacity"),
    "alpha": ("prioritized_replay_alpha",),
    "beta": ("prioritized_replay_beta",),
}
_OF_OPTIMIZERS = {
    "actor_lr": "actor_learning_rate",
    "critic_lr": "critic_learning_rate",
    "alpha_lr": "entropy_learning_rate",
}


def compare_runs(old: Values, new: Values) -> tuple[list[str], int]:
    """The differences, and the number of settings compared. The arguments are the jobs' results."""
    names = [name for name in map(algorithm_named, old["algorithms"]) if name]
    policies, pairs = new["policies"], {}
    learning = [name for name, own in policies.items() if not own["is_scripted"]]
    pairs["the algorithm"] = next(iter(names), new["algorithm"]), new["algorithm"]
    pairs["the policies"] = sorted(old["values"]), sorted(policies)
    pairs["the policies to train"] = (
        sorted(set(old["trained"]) & set(learning)),
        sorted(name for name in learning if policies[name]["is_trained"]),
    )
    for agent in old["mapping"].keys() & new["mapping"].keys():
        pairs[f"the policy of agent {agent}"] = old["mapping"][agent], new["mapping"][agent]
    shared = [name for name in learning if name in old["values"]]
    own = {x: dict(_meanings(old["values"][x], policies[x], new["algorithm"])) for x in shared}
    for name, meanings in own.items():
        for key, pair in meanings.items():
            is_general = all(other.get(key) == pair for other in own.values())
            pairs[key if is_general else f"{key} of {name!r}"] = pair
    differences = [
        f"{key}: was {_shown(then)}, and is {_shown(now)}"
        for key, (then, now) in pairs.items()
        if not _is_same(then, now)
    ]
    return differences, len(pairs)


def _first(values: Values, *keys: str) -> Any:
    return next((values[key] for key in keys if values.get(key, _RETIRED) != _RETIRED), ...)


def _meanings(old: Values, policy: Values, algorithm: str) -> Iterator[tuple[str, tuple[Any, Any]]]:
    new, record = policy["values"], record_named(algorithm)
    names: dict[str, tuple[str, ...]] = {key: (key,) for key in _SAME_NAME} | _RENAMED
    names |= _OF_BATCHES if record.trains_in_batches else {}
    found = {key: (_first(old, *then), _first(new, key)) for key, then in names.items()}
    for key in ("horizon", "soft_horizon", "no_done_at_end"):
        then, now = (None if side.get(key) == _RETIRED else side.get(key) for side in (old, new))
        found[key] = then or None, now or None
    if old.get("grad_clip") is not None:
        found["grad_clip_by"] = "global_norm", new["grad_clip_by"]
    found["clip_rewards"] = old.get("clip_rewards") or False, new.get("clip_rewards") or False
    if policy["is_port"]:
        found["max_seq_len"] = (
            old["model"]["max_seq_len"],
            policy["model_config"].get("max_seq_len", 20),
        )
    if isinstance(old.get("rollout_fragment_length"), int) and not record.trains_in_batches:
        found["rollout_fragment_length"] = (
            old["rollout_fragment_length"],
            new["rollout_fragment_length"],
        )
    for key in ("entropy_coeff",) if record.has_q_critics else ("lr", "entropy_coeff"):
        if key in old:
            found[key] = _schedules(old.get(f"{key}_schedule") or old[key], new.get(key, ...))
    if record.learns_from == "replay":
        found |= _of_replay(old, new)
    yield from ((key, pair) for key, pair in found.items() if ... not in pair)


def _of_replay(old: Values, new: Values) -> dict[str, tuple[Any, Any]]:
    buffer, now = old.get("replay_buffer_config") or {}, new["replay_buffer_config"]
    # Ray 1 had them at the top, from where they overrode those of the buffer.
    merged = {**buffer, **{key: value for key, value in old.items() if value != _RETIRED}}
    kind = _first(merged, "prioritized_replay")
    was_prioritized = "Prioritized" in str(buffer.get("type")) if kind is ... else kind
    is_prioritized = "Prioritized" in str(now.get("type"))
    found = {"prioritized replay": (bool(was_prioritized), is_prioritized)}
    for key, then in _OF_BUFFERS.items():
        if key == "capacity" or (was_prioritized and is_prioritized):
            found[f"the buffer's {key}"] = _first(merged, *then), now.get(key, ...)
    starts = "num_steps_sampled_before_learning_starts"
    found[starts] = _first(merged, "learning_starts", starts), new[starts]
    for key, then_key in _OF_OPTIMIZERS.items():
        found[key] = (old.get("optimization") or {}).get(then_key, ...), new.get(key, ...)
    exploration = old.get("exploration_config") or {}
    if "final_epsilon" in exploration and not exploration.get("epsilon_schedule"):
        start, first = exploration.get("warmup_timesteps", 0), exploration["initial_epsilon"]
        end = [start + exploration["epsilon_timesteps"], exploration["final_epsilon"]]
        found["epsilon"] = _schedules([[0, first], [start, first], end], new.get("epsilon", ...))
    return found


def _schedules(old: Any, new: Any) -> tuple[Any, Any]:
    """The old one twice if they give the same values, however they are written."""
    if new is ...:
        return old, new
    points = [step for one in (old, new) if isinstance(one, list) for step, _ in one]
    steps = sorted({0, *points, max(points, default=0) + 1})
    then, now = (list(map(_schedule(one), steps)) for one in (old, new))
    return (old, old) if _is_same(then, now) else (old, new)


def _schedule(given: Any) -> Callable[[float], Any]:
    def at(step: float) -> Any:
        for (start, first), (end, last) in pairwise(given):
            if start <= step < end:
                return first + (last - first) * (step - start) / (end - start)
        return given[-1][1]

    return at if isinstance(given, list) else lambda step: given


def _is_same(old: object, new: object) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_same, old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_is_same(old[key], new[key]) for key in old)
    if isinstance(old, (int, float)) and isinstance(new, (int, float)):
        return math.isclose(old, new, rel_tol=1e-9) or (math.isnan(old) and math.isnan(new))
    return old == new


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}..."
