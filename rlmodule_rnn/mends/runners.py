"""RLlib's env runners, which here number their envs and sample whole episodes fairly.

Algorithm checkpoints name these classes by their paths.
"""

from __future__ import annotations

import itertools
import multiprocessing
import re
from collections.abc import Callable
from typing import Any

import gymnasium
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO

from rlmodule_rnn import _ray
from rlmodule_rnn._ray import running
from rlmodule_rnn._ray.many_agents import explain_failed_env
from rlmodule_rnn._ray.remnants import is_on_new_stack
from rlmodule_rnn._ray.whole_episodes import EpisodeSampling
from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn.mends.copies import statistics_follow_weights
from rlmodule_rnn.mends.text import without_text
from rlmodule_rnn.modules.key_uses import dropped_keys
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.options import as_drawn
from rlmodule_rnn.ported.configuring import model_config_of


def refuse_old_stack(config: AlgorithmConfig) -> None:
    if not is_on_new_stack(config):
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


def _dropped_keys(config: AlgorithmConfig) -> set[str]:
    shared = _ray.explicit_model_config(config)
    given = (as_drawn(shared | model_config_of(x)) for x in _ray.specs_of(config, RecurrentModule))
    return {key for own in given for key in dropped_keys(own.get("encoder"))}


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
        if dropped := _dropped_keys(config):
            make = creator or (lambda context: gymnasium.make(given, **context))
            config.env = creator = _ray.as_env_class(lambda x: without_text(make(x), dropped))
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

    def set_state(self, state: dict[str, Any]) -> None:
        if COMPONENT_RL_MODULE not in state or self.module is None:
            return super().set_state(state)
        # RLlib skips weights unless the learner has updated since, so a snapshot would play its
        # first iteration with random ones.
        if state.get(WEIGHTS_SEQ_NO) == running.weights_number(self):
            state = state | {WEIGHTS_SEQ_NO: 0}
        with statistics_follow_weights(self):
            return super().set_state(state)
