"""Env runners as the old `RolloutWorker` and `WorkerSet`, and their envs as a `BaseEnv`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import ray
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module import MultiRLModule, RLModule
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.policy.sample_batch import SampleBatch

from rlmodule_rnn._ray import running
from rlmodule_rnn._util.statistics import state_holding, statistics_name
from rlmodule_rnn.checkpoints.converted import Converted
from rlmodule_rnn.connectors.rewards import ClipRewards
from rlmodule_rnn.policies.base import TorchPolicy
from rlmodule_rnn.policies.choosing import policy_for
from rlmodule_rnn.ported.filter import OldMeanStdFilter
from rlmodule_rnn.upgrade.handles.batches import old_batch
from rlmodule_rnn.upgrade.handles.episodes import RolloutMetrics
from rlmodule_rnn.upgrade.handles.module_policy import ModulePolicy, state_for
from rlmodule_rnn.upgrade.members import member_of, no_member
from rlmodule_rnn.upgrade.old_names import with_old_names
from rlmodule_rnn.upgrade.scripted import ToTrain, is_trained
from rlmodule_rnn.upgrade.versions import is_before

if TYPE_CHECKING:
    from rlmodule_rnn.upgrade.handles.learners import LearnerLink


Function = Callable[..., Any]

_NEW_WAY = (
    "An env runner only samples. Learning is done by `algorithm.learner_group`, and policies are "
    "added by `algorithm.add_policy`."
)


class BaseEnv:
    def __init__(self, worker: RolloutWorker) -> None:
        self._worker = worker

    def get_sub_environments(self, as_dict: bool = False) -> Any:
        envs = [adapter.env for adapter in self._worker.adapters]
        return dict(enumerate(envs)) if as_dict else envs

    get_unwrapped = get_sub_environments
    envs = property(get_sub_environments)
    num_envs = property(lambda self: len(self.envs))
    vector_env = property(lambda self: self)
    observation_space = property(lambda self: self.envs[0].observation_space)
    action_space = property(lambda self: self.envs[0].action_space)

    def try_render(self, env_id: int | None = None) -> Any:
        return self.envs[env_id or 0].render()

    def __getattr__(self, name: str) -> Any:
        raise no_member("BaseEnv", name, "Use an env from `base_env.get_sub_environments()`.")


class _WorkerPolicy(ModulePolicy):
    """Its state is in the worker, and for the algorithm's local worker in the learners."""

    def __init__(self, worker: RolloutWorker, name: str) -> None:
        self._worker, self._name = worker, name
        super().__init__(self._current(), Converted())

    def _current(self, to_edit: bool = False) -> RLModule:
        if self._worker.learners:
            self._worker.learners.refresh(self._name, to_edit)
        return self._worker.modules[self._name]

    def _old_policy(self) -> TorchPolicy | None:
        return self._worker.old_policy(self._name)

    def _config(self) -> AlgorithmConfig:
        return self._worker.runner.config.get_config_for_module(self._name)

    def _module_state(self) -> dict[str, Any]:
        learners = self._worker.learners
        return learners.weights(self._name) if learners else super()._module_state()

    def _rest(self, with_optimizer: bool = False) -> Converted:
        worker, runner, learners = self._worker, self._worker.runner, self._worker.learners
        found, clipper = worker.connector(OldMeanStdFilter), worker.connector(ClipRewards)
        return Converted(
            runner.config.normalize_actions,
            runner.config.clip_actions,
            clipper and clipper.limit,
            clipped_in_rollouts=clipper is not None,
            env_steps=int(runner.num_env_steps_sampled_lifetime),
            statistics=found and found.totals.get(worker.statistics_name(self._name)),
            **(learners.progress(self._name) if with_optimizer and learners else {}),
        )

    def _load(self, weights: Mapping[str, Any], rest: Converted | None) -> None:
        worker = self._worker
        load = worker.learners.load if worker.learners else worker.load_here
        load(self._name, state_for(worker.modules[self._name], weights), rest)


class _PolicyMap(Mapping[str, ModulePolicy]):
    def __init__(self, worker: RolloutWorker) -> None:
        self._worker, self._handles = worker, dict[str, ModulePolicy]()

    def __getitem__(self, name: str) -> ModulePolicy:
        if name not in self._worker.modules:
            self._handles.pop(name, None)
            raise KeyError(f"There is no policy {name!r}, only {list(self)}.")
        if name not in self._handles:
            self._handles[name] = _WorkerPolicy(self._worker, name)
        return self._handles[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._worker.modules)

    def __len__(self) -> int:
        return len(self._worker.modules)


class RolloutWorker:
    """Its own members are the old ones. Any other is the env runner's."""

    def __init__(self, runner: EnvRunner) -> None:
        self.runner = runner
        self.adapters: list[Any] = []
        self.policy_spaces: dict[str, tuple[Any, Any]] = {}
        #: The episodes that have ended since `get_metrics` was last called.
        self.finished: list[RolloutMetrics] = []
        #: Set on the algorithm's local worker, whose policies were the ones that learned.
        self.learners: LearnerLink | None = None
        #: For each module, the object of the old policy that learns with it, or None.
        self.old_policies: dict[str, TorchPolicy | None] = {}
        self.policy_map, self.async_env = _PolicyMap(self), BaseEnv(self)

    @property
    def modules(self) -> Mapping[str, RLModule]:
        if isinstance(module := self.runner.module, MultiRLModule):
            return dict(module.items())
        return {DEFAULT_MODULE_ID: module}

    def old_policy(self, name: str) -> TorchPolicy | None:
        if name not in self.old_policies:
            self.old_policies[name] = None  # Its constructor may ask.
            self.adopt(name, policy_for(self.runner.config, name, self.modules[name]))
        return self.old_policies[name]

    def adopt(self, name: str, policy: TorchPolicy | None) -> None:
        self.old_policies[name] = policy
        if policy:
            policy._handle = self.policy_map[name]

    def load_here(self, name: str, state: Mapping[str, Any], rest: Converted | None) -> None:
        self.modules[name].set_state(state)
        if rest and rest.statistics is not None and (found := self.connector(OldMeanStdFilter)):
            given = state_holding({self.statistics_name(name): rest.statistics})
            found.set_state(
                given | {"statistics": found.get_state()["statistics"] | given["statistics"]}
            )

    def statistics_name(self, name: str) -> str:
        return statistics_name(name if self.runner.config.is_multi_agent else None)

    def connector(self, kind: type) -> Any:
        connectors = running.rollout_connectors(self.runner)
        return next((one for one in connectors if isinstance(one, kind)), None)

    @cached_property
    def reported_reward(self) -> Callable[[Any], Any]:
        """Returns were those of clipped rewards once the old stack had connectors."""
        clipper = None if is_before(self.runner.config, 2, 3) else self.connector(ClipRewards)
        return clipper.clip if clipper else lambda reward: reward

    # The old members.

    @property
    def config(self) -> Any:
        return with_old_names(self.runner.config, next(iter(self.modules.values())).model_config)

    policy_config = config
    base_env = property(lambda self: self.async_env)
    env = property(lambda self: self.adapters[0].env if self.adapters else None)
    env_context = property(lambda self: self.runner.env_context(0))
    multiagent = property(lambda self: self.runner.config.is_multi_agent)
    policy_mapping_fn = property(
        lambda self: self.runner.config.policy_mapping_fn,
        lambda self, function: self.set_policy_mapping_fn(function),
    )
    preprocessors = property(lambda self: {n: p.preprocessor for n, p in self.policy_map.items()})
    filters = property(lambda self: {name: p.filtered for name, p in self.policy_map.items()})
    global_vars = property(lambda self: {"timestep": self.runner.num_env_steps_sampled_lifetime})

    def get_global_vars(self) -> dict[str, Any]:
        return self.global_vars

    def set_policy_mapping_fn(self, policy_mapping_fn: Callable[..., str] | None = None) -> None:
        if policy_mapping_fn is not None:
            self.runner.config.multi_agent(policy_mapping_fn=policy_mapping_fn)

    def set_is_policy_to_train(self, is_policy_to_train: ToTrain | None = None) -> None:
        if is_policy_to_train is not None:
            self.runner.config.multi_agent(policies_to_train=is_policy_to_train)
            if self.learners:
                self.learners.set_policies_to_train(is_policy_to_train)

    set_policies_to_train = set_is_policy_to_train

    def is_policy_to_train(self, policy_id: str, batch: SampleBatch | None = None) -> bool:
        return is_trained(self.runner.config, policy_id, batch)

    def get_policies_to_train(self, batch: SampleBatch | None = None) -> set[str]:
        return {name for name in self.modules if self.is_policy_to_train(name, batch)}

    policies_to_train = property(get_policies_to_train, set_is_policy_to_train)

    def get_policy(self, policy_id: str = DEFAULT_MODULE_ID) -> ModulePolicy | None:
        return self.policy_map.get(policy_id)

    def for_policy(
        self, func: Callable[..., Any], policy_id: str = DEFAULT_MODULE_ID, **kwargs: object
    ) -> Any:
        return func(self.policy_map[policy_id], **kwargs)

    def foreach_policy(self, func: Function, **kwargs: object) -> list[Any]:
        return [func(policy, name, **kwargs) for name, policy in self.policy_map.items()]

    def foreach_policy_to_train(self, func: Function, **kwargs: object) -> list[Any]:
        names = filter(self.is_policy_to_train, self.policy_map)
        return [func(self.policy_map[name], name, **kwargs) for name in names]

    foreach_trainable_policy = foreach_policy_to_train

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return [func(adapter.env) for adapter in self.adapters]

    def foreach_env_with_context(self, func: Callable[[Any, Any], Any]) -> list[Any]:
        return [func(adapter.env, adapter.context) for adapter in self.adapters]

    def get_weights(self, policies: Collection[str] | None = None) -> dict[str, Any]:
        names = [policies] if isinstance(policies, str) else policies
        wanted = (name for name in self.modules if names is None or name in names)
        return {name: self.policy_map[name].get_weights() for name in wanted}

    def set_weights(
        self, weights: Mapping[str, Any], global_vars: Mapping[str, Any] | None = None
    ) -> None:
        for name, own in weights.items():
            self.policy_map[name].set_weights(own)

    def sample(self) -> Any:
        if self.learners:
            self.learners.flush()
        return old_batch(self.runner.sample(), self)

    def get_metrics(self) -> list[RolloutMetrics]:
        finished, self.finished = self.finished, []
        return finished

    def apply(self, func: Function, *args: object, **kwargs: object) -> Any:
        return func(self, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return member_of(vars(self).get("runner"), "RolloutWorker", name, _NEW_WAY)


class _RemoteWorker:
    """Takes `worker.method.remote(...)`, as the actor handle of an old worker did."""

    def __init__(self, actor: ray.actor.ActorHandle) -> None:
        self._actor = actor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)

        def call(runner: EnvRunner, *args: object, **kwargs: object) -> Any:
            return getattr(runner.worker, name)(*args, **kwargs)

        return SimpleNamespace(remote=lambda *a, **k: self._actor.apply.remote(call, *a, **k))


class WorkerSet:
    """Its own members are the old ones. Any other is the group's."""

    def __init__(self, group: EnvRunnerGroup, learners: LearnerLink) -> None:
        self._group, self._learners = group, learners

    def local_worker(self) -> Any:
        runner = self._group.local_env_runner
        return runner and runner.worker

    def remote_workers(self) -> list[_RemoteWorker]:
        return list(map(_RemoteWorker, running.remote_runners(self._group)))

    def foreach_worker(
        self, func: Function, *, local_worker: bool = True, **options: object
    ) -> list[Any]:
        self._learners.flush()
        return self._group.foreach_env_runner(
            lambda runner: func(runner.worker), local_env_runner=local_worker, **options
        )

    def foreach_worker_with_index(self, func: Function, **options: Any) -> list[Any]:
        return self.foreach_worker(lambda worker: func(worker, worker.worker_index), **options)

    def foreach_worker_with_id(self, func: Function, **options: Any) -> list[Any]:
        return self.foreach_worker(lambda worker: func(worker.worker_index, worker), **options)

    def foreach_policy(self, func: Function) -> list[Any]:
        return [x for own in self.foreach_worker(lambda w: w.foreach_policy(func)) for x in own]

    def foreach_policy_to_train(self, func: Function) -> list[Any]:
        found = self.foreach_worker(lambda worker: worker.foreach_policy_to_train(func))
        return [x for own in found for x in own]

    foreach_trainable_policy = foreach_policy_to_train

    def foreach_env(self, func: Function) -> list[list[Any]]:
        return self.foreach_worker(lambda worker: worker.foreach_env(func))

    def foreach_env_with_context(self, func: Function) -> list[list[Any]]:
        return self.foreach_worker(lambda worker: worker.foreach_env_with_context(func))

    def trainable_policies(self) -> set[str]:
        return self.local_worker().get_policies_to_train()

    def is_policy_to_train(self, policy_id: str, batch: SampleBatch | None = None) -> bool:
        return self.local_worker().is_policy_to_train(policy_id, batch)

    def sync_weights(
        self,
        policies: Collection[str] | None = None,
        from_worker: RolloutWorker | None = None,
        **options: object,
    ) -> None:
        source = from_worker or self.local_worker()
        weights = ray.put(source.get_weights(policies))
        self.foreach_worker(
            lambda worker: worker.set_weights(ray.get(weights)),
            local_worker=source is not self.local_worker(),
            remote_worker_ids=options.get("to_worker_indices"),
        )

    def __getattr__(self, name: str) -> Any:
        new_way = "Use `algorithm.env_runner_group.foreach_env_runner`."
        return member_of(vars(self).get("_group"), "WorkerSet", name, new_way)
