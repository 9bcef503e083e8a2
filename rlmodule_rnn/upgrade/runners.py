"""Env runners that step adapters in place of envs, and call callbacks the old way.

Algorithm checkpoints name these classes by their paths.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.module_to_env import NormalizeAndClipActions
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from rlmodule_rnn import _ray
from rlmodule_rnn._ray import running
from rlmodule_rnn.fast.runners import FastEnvRunner, FastMultiAgentEnvRunner
from rlmodule_rnn.mends.runners import MendedEnvRunner, MendedMultiAgentEnvRunner
from rlmodule_rnn.upgrade.callbacks import RunnerCallbacks
from rlmodule_rnn.upgrade.envs.adapters import ManyAgents, OneAgent, WholeInfos
from rlmodule_rnn.upgrade.envs.making import make_env
from rlmodule_rnn.upgrade.handles.batches import old_batch
from rlmodule_rnn.upgrade.handles.workers import RolloutWorker
from rlmodule_rnn.upgrade.postprocessing import Postprocessor

#: The attribute of a config that holds its old `output`.
JSON_OUTPUT = "json_output"


def _mapped(policies: dict[Any, str], agent_id: Hashable, episode: object) -> str:
    return policies[agent_id]


class _FollowMapping(RLlibCallback):
    """The adapter has asked `policy_mapping_fn` before RLlib sees an agent."""

    def on_episode_created(
        self, *, episode: MultiAgentEpisode, env_runner: EnvRunner, env_index: int, **_: object
    ) -> None:
        own = env_runner.worker.adapters[env_index].next_episode()
        # Only the dict, since the episode takes its function along to the learner.
        episode.agent_to_module_mapping_fn = partial(_mapped, own._agent_to_policy)


class OldRunner:
    """Goes before an env runner among the bases."""

    config: Any
    env: Any

    def __init__(self: Any, *, config: AlgorithmConfig, **kwargs: object) -> None:
        self.worker = RolloutWorker(self)
        super().__init__(config=config, **kwargs)  # type: ignore[call-arg]
        callbacks = self._old_callbacks()
        for connector in running.action_connectors(self):
            if isinstance(connector, NormalizeAndClipActions):
                connector.normalize_actions = connector.clip_actions = False  # The adapter does it.
        for name in self.worker.modules:
            self.policy_created(name)
        if self.config.is_multi_agent:
            running.set_callbacks(self, [_FollowMapping(), callbacks])

    def _old_callbacks(self) -> RunnerCallbacks:
        if "callbacks" not in vars(self):
            self.callbacks = RunnerCallbacks(running.callbacks_of(self), self.worker)
            running.set_callbacks(self, [self.callbacks])
        return self.callbacks

    def policy_created(self, name: str) -> None:
        if self.worker.old_policy(name) and "postprocessor" not in vars(self):
            self.postprocessor = own = Postprocessor(self.worker, self.callbacks)
            hooks = {"on_episode_start": own.episode_started, "on_episode_end": own.episode_ended}
            self.callbacks.call_first(hooks | {"on_sample_end": own.sample_ended})
        if self.callbacks.listens_to("on_create_policy"):
            self.callbacks.call(
                "on_create_policy", policy_id=name, policy=self.worker.policy_map[name]
            )

    def surplus_episode_ended(self, env_index: int) -> None:
        surplus = self.worker.adapters[env_index].last_metrics
        self.worker.finished = [one for one in self.worker.finished if one is not surplus]

    def env_context(self: Any, vector_index: int) -> EnvContext:
        """Each env had a copy of its own."""
        given = copy.deepcopy(dict(self.config.env_config))
        return EnvContext(given, self.worker_index or 0, vector_index, num_workers=self.num_workers)

    @cached_property
    def _writer(self: Any) -> Any:
        from ray.rllib.offline import IOContext, JsonWriter  # They will go with the old stack.

        folder = getattr(self.config, JSON_OUTPUT)
        return JsonWriter(
            os.getcwd() if folder == "logdir" else folder,
            IOContext(config=self.config, worker_index=self.worker_index),
            self.config.output_max_file_size,
            self.config.output_compress_columns,
        )

    def sample(self: Any, *args: object, **kwargs: object) -> Any:
        for policy in filter(None, self.worker.old_policies.values()):
            if (steps := int(self.num_env_steps_sampled_lifetime)) > policy.global_timestep:
                policy.on_global_var_update({"timestep": steps})
        episodes = _ray.stock(super()).sample(*args, **kwargs)
        if hasattr(self.config, JSON_OUTPUT):
            self._writer.write(old_batch(episodes, self.worker))
        return episodes

    def make_env(self: Any) -> None:
        callbacks, config = self._old_callbacks(), self.config
        env, checks = config.env, config.disable_env_checking
        if not env:
            return super().make_env()  # type: ignore[misc]
        kind = ManyAgents if config.is_multi_agent else OneAgent
        contexts = map(self.env_context, range(config.num_envs_per_env_runner))
        self.worker.adapters = [kind(self.worker, make_env(env, config, c), c) for c in contexts]
        adapters = iter(self.worker.adapters)
        # The check would step the env with random actions, by names that are not its agents'.
        config.env = _ray.as_env_class(lambda context: next(adapters))
        config.disable_env_checking = True
        try:
            super().make_env()  # type: ignore[misc]
        finally:
            config.env, config.disable_env_checking = env, checks
        if not config.is_multi_agent:
            self.env = WholeInfos(self.env.env, self.worker.adapters)
        for adapter in self.worker.adapters:
            callbacks.call(
                "on_sub_environment_created",
                sub_environment=adapter.env,
                env_context=adapter.context,
                env_index=adapter.context.vector_index,
            )


class OldEnvRunner(OldRunner, MendedEnvRunner):
    pass


class OldMultiAgentEnvRunner(OldRunner, MendedMultiAgentEnvRunner):
    pass


class OldFastEnvRunner(OldRunner, FastEnvRunner):
    pass


class OldFastMultiAgentEnvRunner(OldRunner, FastMultiAgentEnvRunner):
    pass


#: An env runner -> the one that stands for it.
OLD_RUNNERS = {cls.__bases__[-1]: cls for cls in OldRunner.__subclasses__()}
