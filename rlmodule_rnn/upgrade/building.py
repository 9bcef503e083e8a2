"""The last changes to a config, and to its algorithm, made once the env is known."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    NUM_AGENT_STEPS_SAMPLED_LIFETIME,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)

from rlmodule_rnn import _ray
from rlmodule_rnn._old_stack.table import ADAPTED
from rlmodule_rnn._ray.remnants import PolicySpec
from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.configuring.completing import configure
from rlmodule_rnn.fast.runners import FastEnvRunner, FastMultiAgentEnvRunner
from rlmodule_rnn.mends.runners import MendedEnvRunner, MendedMultiAgentEnvRunner
from rlmodule_rnn.upgrade.envs.making import makes_many_agents
from rlmodule_rnn.upgrade.envs.spaces import DECLARED
from rlmodule_rnn.upgrade.members import view_as
from rlmodule_rnn.upgrade.runners import JSON_OUTPUT, OLD_RUNNERS
from rlmodule_rnn.upgrade.versions import is_before, setting

_FAST = (FastEnvRunner, FastMultiAgentEnvRunner)


class ForManyAgents:
    """RLlib takes a config whose only policy is `default_policy` for one of a single agent.

    Algorithm checkpoints name this class by its path.
    """

    is_multi_agent = True


@dataclass(frozen=True)
class OldEvaluation:
    """Calls a `custom_evaluation_function` of either stack. Checkpoints name it by its path."""

    function: Callable[..., Any]

    def __call__(
        self, algorithm: Algorithm, group: EnvRunnerGroup
    ) -> tuple[dict[str, Any], int, int]:
        returned = self.function(algorithm, algorithm.evaluation_workers)
        if isinstance(returned, tuple):
            return returned
        if not isinstance(returned, dict):
            raise ValueError(f"The evaluation function must return a dict, not {returned!r}.")
        algorithm.custom_evaluation = returned  # RLlib reports only what was logged.
        if group is not None:
            group.foreach_env_runner(lambda runner: runner.get_metrics() and 0)  # Frees episodes.
        return returned, 1, 1  # RLlib ignores these counts of steps, but Ray 2.53 refuses a zero.


def settings_for_the_adapter(config: AlgorithmConfig) -> list[str]:
    """Those that are set, and that RLlib by itself would ignore."""
    return [key for key in (*ADAPTED, JSON_OUTPUT) if setting(config, key)]


def refuse_plain_algorithm(*, algorithm: Algorithm, **kwargs: object) -> None:
    """A callback for a config with such settings. Checkpoints name it by its path."""
    if not hasattr(algorithm, "custom_evaluation"):
        raise ValueError(
            f"RLlib's own {type(algorithm).__name__} ignores "
            f"{settings_for_the_adapter(algorithm.config)}. Build it with `config.build_algo()`, "
            "or name its class through `rlmodule_rnn.upgrade.upgrade_algorithm`."
        )


def _why_it_samples_its_own_way(config: AlgorithmConfig) -> str | None:
    """Each of these was written for the new stack, and expects its envs as they are."""
    connectors = [getattr(f, "theirs", f) for f in _ray.saved_connector_factories(vars(config))]
    if config.env_runner_cls not in (None, *OLD_RUNNERS) or config.output:
        return "an `env_runner_cls` or `output`"
    mode = config.gym_env_vectorize_mode
    if getattr(mode, "value", mode).lower() != "sync":
        return "a `gym_env_vectorize_mode`"
    return "connectors for many agents" if config.is_multi_agent and any(connectors) else None


def adapt(config: AlgorithmConfig) -> Any:
    """It may change `config`."""
    function = config.custom_evaluation_function
    if function and not isinstance(function, OldEvaluation):
        config.custom_evaluation_function = OldEvaluation(function)
    if config.env_runner_cls in OLD_RUNNERS.values():
        return config
    reason = _why_it_samples_its_own_way(config) or (None if config.is_online else "offline data")
    if reason:
        if lost := [key for key in settings_for_the_adapter(config) if "logger" not in key]:
            raise ValueError(f"A config with {reason} cannot have {lost}. Do that in the env.")
        return config
    if config.env and not config.is_multi_agent and makes_many_agents(config):
        config = view_as(mixed(ForManyAgents, type(config)), config)
        configure(config, fast=config.env_runner_cls in _FAST)
    mended = MendedMultiAgentEnvRunner if config.is_multi_agent else MendedEnvRunner
    config.env_runners(env_runner_cls=OLD_RUNNERS[config.env_runner_cls or mended])
    config.create_local_env_runner = True
    if config.env:
        _hand_spaces_to_the_adapters(config)
    return config


def _hand_spaces_to_the_adapters(config: AlgorithmConfig) -> None:
    """RLlib would give them to the modules as they are, and so without the filter's changes."""
    declared, earlier = {}, getattr(config, DECLARED, {})
    for name, given in config.policies.items():
        spec = given if isinstance(given, PolicySpec) else PolicySpec(*given)
        declared[name] = earlier.get(name) or (
            config.observation_space if spec.observation_space is None else spec.observation_space,
            config.action_space if spec.action_space is None else spec.action_space,
        )
    setattr(config, DECLARED, declared)
    config.policies = {name: PolicySpec() for name in declared}
    config.observation_space = config.action_space = None


def count_schedules_in_agent_steps(algorithm: Algorithm) -> None:
    """Advances those of `lr` and `entropy_coeff` by the steps that the old stack counted."""
    config, since = algorithm.config, record_of(algorithm.config).counts_agent_steps_since
    if not (since and config.is_multi_agent) or is_before(config, *since):
        return
    update = algorithm.learner_group.update

    def update_at_agent_steps(
        *, timesteps: Mapping[str, int] | None = None, **kwargs: object
    ) -> Any:
        key = ENV_RUNNER_RESULTS, NUM_AGENT_STEPS_SAMPLED_LIFETIME
        steps = sum(algorithm.metrics.peek(key, default={}).values())
        timesteps = timesteps and {**timesteps, NUM_ENV_STEPS_SAMPLED_LIFETIME: steps}
        return update(timesteps=timesteps, **kwargs)

    algorithm.learner_group.update = update_at_agent_steps
