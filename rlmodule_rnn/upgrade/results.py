"""The keys of an old result, worked out from the episodes and from the new result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core import ALL_MODULES

from rlmodule_rnn._old_stack.results import LEARNER_STATS
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.policies.learning import CUSTOM, MODEL, STATS
from rlmodule_rnn.upgrade.handles.episodes import RolloutMetrics

_SUMMARIES: dict[str, Any] = {"mean": np.mean, "min": np.min, "max": np.max}


def _summary(kind: str, values: Sequence[Any]) -> Any:
    return _SUMMARIES[kind](values) if len(values) else float("nan")


def summarize_episodes(
    episodes: Sequence[RolloutMetrics],
    new_episodes: Sequence[RolloutMetrics] | None = None,
    keep_custom_metrics: bool = False,
) -> dict[str, Any]:
    """The statistics of `episodes`, of which `new_episodes` ended in this iteration."""
    by_policy, custom, series, media = (defaultdict[str, list[Any]](list) for _ in range(4))
    for episode in episodes:
        for (_, policy), reward in episode.agent_rewards.items():
            by_policy[policy].append(reward)
        for name, value in episode.custom_metrics.items():
            custom[name] += [] if np.any(np.isnan(value)) else [value]
        for name, values in episode.hist_data.items():
            series[name] += list(values)
        for name, value in episode.media.items():
            media[name].append(value)
    returns = series["episode_reward"] = [episode.episode_reward for episode in episodes]
    lengths = series["episode_lengths"] = [episode.episode_length for episode in episodes]
    series |= {f"policy_{policy}_reward": own for policy, own in by_policy.items()}
    summary: dict[str, Any] = {
        "episode_len_mean": _summary("mean", lengths),
        "episodes_this_iter": len(episodes if new_episodes is None else new_episodes),
        "custom_metrics": dict(custom) if keep_custom_metrics else {},
        "hist_stats": dict(series),
        "episode_media": dict(media),
    }
    for kind in _SUMMARIES:
        summary[f"episode_reward_{kind}"] = _summary(kind, returns)
        summary[f"policy_reward_{kind}"] = {p: _summary(kind, own) for p, own in by_policy.items()}
        for name, values in () if keep_custom_metrics else custom.items():
            summary["custom_metrics"][f"{name}_{kind}"] = _summary(kind, values)
    return summary


def collect_episodes(*args: Any, **kwargs: Any) -> Any:
    """The episodes that a `WorkerSet` has finished since they were last collected.

    Ray 1's form takes a local worker and remote ones, and also returns those still to come.
    """
    workers: Any = args[0] if args else kwargs.get("workers", kwargs.get("local_worker"))
    if hasattr(type(workers), "foreach_worker"):
        return [x for own in workers.foreach_worker(lambda w: w.get_metrics()) for x in own]
    remote = args[1] if len(args) > 1 else kwargs.get("remote_workers") or ()
    found = ray.get([worker.get_metrics.remote() for worker in remote])
    return [x for own in (*found, workers.get_metrics() if workers else ()) for x in own], []


def collect_metrics(
    *args: object, keep_custom_metrics: bool = False, **kwargs: object
) -> dict[str, Any]:
    """The statistics of the episodes that a `WorkerSet` has finished since they were collected."""
    found = collect_episodes(*args, **kwargs)
    return summarize_episodes(
        found[0] if isinstance(found, tuple) else found, None, keep_custom_metrics
    )


def add_summary(result: dict[str, Any], summary: Mapping[str, Any]) -> None:
    """In each of the three places where some release of the old stack had it."""
    runners = result["env_runners"] = {**result.get("env_runners", {}), **summary}
    runners.setdefault("num_episodes", summary["episodes_this_iter"])
    runners |= {f"episode_return_{kind}": summary[f"episode_reward_{kind}"] for kind in _SUMMARIES}
    result.update(summary, sampler_results=dict(summary))


def summary_without_episodes(result: Mapping[str, Any]) -> dict[str, Any]:
    """As much as RLlib's own runners report."""
    runners, nan = result.get("env_runners", {}), float("nan")
    return {
        "episode_len_mean": runners.get("episode_len_mean", nan),
        "episodes_this_iter": int(runners.get("num_episodes", 0)),
        **{f"episode_reward_{k}": runners.get(f"episode_return_{k}", nan) for k in _SUMMARIES},
    }


def _total(count: float | Mapping[str, float] | None) -> int:
    return int(sum(count.values()) if isinstance(count, Mapping) else count or 0)


def counters_in(result: Mapping[str, Any], config: AlgorithmConfig) -> dict[str, int]:
    trains_on_all = record_of(config).trains_in_batches
    runners, learners = result.get("env_runners", {}), result.get("learners", {})
    counters = {
        "num_env_steps_sampled": _total(runners.get("num_env_steps_sampled_lifetime")),
        "num_agent_steps_sampled": _total(runners.get("num_agent_steps_sampled_lifetime")),
    }
    for unit, new in (("env", "env"), ("agent", "module")):
        trained = learners.get(ALL_MODULES, {}).get(f"num_{new}_steps_trained_lifetime")
        sampled = counters[f"num_{unit}_steps_sampled"]
        counters[f"num_{unit}_steps_trained"] = sampled if trains_on_all else _total(trained)
    return counters


def add_progress(
    result: dict[str, Any], now: Mapping[str, int], before: Mapping[str, int], unit: str
) -> None:
    """`unit` is "env" or "agent", whichever steps the config counts."""
    result.update(now, counters=dict(now))
    result |= {f"{key}_this_iter": count - before.get(key, 0) for key, count in now.items()}
    result["timesteps_total"] = now[f"num_{unit}_steps_sampled"]
    result["timesteps_this_iter"] = result[f"num_{unit}_steps_sampled_this_iter"]
    result["agent_timesteps_total"] = now["num_agent_steps_sampled"]
    result["num_healthy_workers"] = result.get("fault_tolerance", {}).get("num_healthy_workers", 0)
    learner = {}
    for name, new in result.get("learners", {}).items():
        stats = {old: new[key] for old, key in LEARNER_STATS.items() if key in new}
        if name != ALL_MODULES and "total_loss" in stats:
            learner[name] = {group: dict(new.get(group, {})) for group in (MODEL, CUSTOM)}
            learner[name][STATS] = stats | new.get(STATS, {})
    first_names = {
        f"num_steps_{verb}": now[f"num_{unit}_steps_{verb}"] for verb in ("sampled", "trained")
    }
    result["info"] = {"learner": learner, **now, **first_names}
