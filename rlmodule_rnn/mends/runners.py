"""RLlib's env runners, which here number their envs and sample whole episodes fairly.

Algorithm checkpoints name these classes by their paths.
"""

from __future__ import annotations

import itertools
import multiprocessing
import re
from collections.abc import Callable
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rlmodule_rnn import _ray
from rlmodule_rnn._ray.many_agents import explain_failed_env
from rlmodule_rnn._ray.whole_episodes import EpisodeSampling
from rlmodule_rnn._util.mixing import mixed


def refuse_old_stack(config: AlgorithmConfig) -> None:
    if not (config.enable_rl_module_and_learner and config.enable_env_runner_and_connector_v2):
        raise ValueError(
            "This config opts out of the new API stack, where RLModules run. Remove the "
            "`api_stack(...)` call."
        )


def _numbering(creator: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """RLlib gives all envs of a runner one context, whose `vector_index` is 0."""
    numbers = itertools.count()

    def create(context: EnvContext) -> Any:
        # An env in a process of its own has its number only in the name of that process.
        name = re.fullmatch(r"Worker<\w+>-(\d+)", multiprocessing.current_process().name)
        if isinstance(context, EnvContext):
            index = int(name[1]) if name else next(numbers)
            context = context.copy_with_overrides(vector_index=index)
        return creator(context)

    return create


class _Mended(EpisodeSampling):
    config: Any

    def __init__(self, *, config: AlgorithmConfig, **kwargs: object) -> None:
        refuse_old_stack(config)
        if config.is_multi_agent != isinstance(self, MultiAgentEnvRunner):
            raise ValueError(
                "`multi_agent(...)` was set after `configure`, which had already chosen the env "
                "runner. Call `configure(config)` last."
            )
        super().__init__(config=config, **kwargs)  # type: ignore[call-arg]

    def make_env(self) -> None:
        config, given = self.config, self.config.env
        creator = _ray.registered_env(given) if isinstance(given, str) else given
        if creator and config.num_envs_per_env_runner > 1:
            config.env = _ray.as_env_class(_numbering(creator))
        try:
            _ray.stock(super()).make_env()
        finally:
            config.env = given


class MendedEnvRunner(_Mended, SingleAgentEnvRunner):
    def __init__(self, *, config: AlgorithmConfig, **kwargs: object) -> None:
        # Only now is it known: evaluation has a config of its own, and the same class.
        if config.output and config.env_runner_cls is MendedEnvRunner:
            from ray.rllib.offline.offline_env_runner import OfflineSingleAgentEnvRunner

            self.__class__ = mixed(OfflineSingleAgentEnvRunner, type(self), behind=True)
        super().__init__(config=config, **kwargs)

    def stop(self) -> None:
        super().stop()  # Ray looks a remote method up once, on the class that it was given.

    def make_env(self) -> None:
        try:
            super().make_env()
        except Exception:
            explain_failed_env(self.config)
            raise


class MendedMultiAgentEnvRunner(_Mended, MultiAgentEnvRunner):
    def __init__(self, *, config: AlgorithmConfig, **kwargs: object) -> None:
        if config.output and config.env_runner_cls is MendedMultiAgentEnvRunner:
            raise ValueError("RLlib cannot record many agents. Remove `output`.")
        super().__init__(config=config, **kwargs)
