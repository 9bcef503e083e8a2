"""A module that is given another's weights needs that one's observation statistics too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.rllib.env.env_runner import EnvRunner

from rlmodule_rnn._ray import running
from rlmodule_rnn._util.statistics import RunningFilter, renamed, state_holding


def filters_of(runner: EnvRunner) -> list[RunningFilter]:
    return [x for x in running.rollout_connectors(runner) if isinstance(x, RunningFilter)]


@contextmanager
def statistics_follow_weights(runner: EnvRunner) -> Iterator[None]:
    """Around a change of weights. RLlib's way to make a snapshot only sets those."""
    filters = filters_of(runner) if len(runner.module.keys()) > 1 else []
    before = _fingerprints(runner) if filters else {}
    yield
    after = _fingerprints(runner) if filters else {}
    for connector in filters:
        known = {name.partition("/")[0] for name in connector.totals}
        # An asynchronous learner may have moved the original on since it was copied.
        sources = [(x, own) for both in (after, before) for x, own in both.items() if x in known]
        for name, own in after.items():
            is_frozen = not _learns(runner.config.policies_to_train, name)
            if name in known and (not is_frozen or own == before[name]):
                continue
            if source := next((x for x, its in sources if x != name and _agree(own, its)), None):
                copy = renamed(connector.totals, source, name)
                connector.merge_states([state_holding(copy, is_frozen)])


def _learns(policies_to_train: Any, name: str) -> bool:
    if callable(policies_to_train):
        return True  # It may want a batch.
    return policies_to_train is None or name in policies_to_train


def _fingerprints(runner: EnvRunner) -> dict[str, dict[str, float]]:
    modules: dict[str, Any] = dict(runner.module.items())
    return {
        name: {key: x.sum(dtype=float) for key, x in module.get_state(inference_only=True).items()}
        for name, module in modules.items()
        if hasattr(module, "parameters")
    }


def _agree(first: dict[str, float], second: dict[str, float]) -> bool:
    """One of them may lack the critic."""
    shared = first.keys() & second.keys()
    return bool(shared) and all(first[key] == second[key] for key in shared)
