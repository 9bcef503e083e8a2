"""`add_snapshot`: a frozen copy of a module, to play against."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ray.rllib.algorithms import Algorithm
from ray.rllib.core.rl_module import RLModuleSpec

from rlmodule_rnn._util.statistics import RunningFilter, renamed, state_holding
from rlmodule_rnn.agent.resuming import add_statistics, on_runners
from rlmodule_rnn.configuring.adding import arguments_by_module, trained_without
from rlmodule_rnn.mends.copies import filters_of


def add_snapshot(
    algorithm: Algorithm,
    module_id: str,
    snapshot_id: str,
    *,
    policy_mapping_fn: Callable[..., str] | None = None,
) -> None:
    """Add a copy of a module that acts as that one does now, and never changes.

    It has the module's weights and observation statistics, and is saved with the algorithm. It
    plays once the mapping names it: give a new one as `policy_mapping_fn`.
    """
    modules = arguments_by_module(algorithm)
    if not algorithm.config.is_multi_agent:
        raise ValueError("A snapshot needs a config with `multi_agent(...)`, to play against it.")
    if module_id not in modules:
        raise ValueError(f"There is no module {module_id!r} to copy, only {list(modules)}.")
    if snapshot_id in modules:
        raise ValueError(f"There is a module {snapshot_id!r} already. Choose another id.")
    cls, given = modules[module_id]
    keys = ("observation_space", "action_space", "model_config", "catalog_class")
    state = algorithm.learner_group.get_weights([module_id])[module_id]
    gathered = RunningFilter()
    for states in algorithm.env_runner_group.foreach_env_runner(_statistics):
        gathered.merge_states(states)
    algorithm.add_module(
        snapshot_id,
        RLModuleSpec(cls, **{key: given.get(key) for key in keys}),
        new_agent_to_module_mapping_fn=policy_mapping_fn,
        new_should_module_be_updated=trained_without(algorithm.config, {snapshot_id}),
    )
    add_statistics(algorithm, state_holding(renamed(gathered.totals, module_id, snapshot_id), True))
    weights = {"rl_module": {snapshot_id: state}}
    algorithm.learner_group.set_state({"learner": weights})
    on_runners(algorithm, lambda runner: runner.set_state(weights))


def _statistics(runner: Any) -> list[dict[str, Any]]:
    return [connector.get_state() for connector in filters_of(runner)]
