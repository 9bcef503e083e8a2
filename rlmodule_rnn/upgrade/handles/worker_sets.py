"""A group of env runners as an old `WorkerSet`."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import ray

from rlmodule_rnn._ray import running
from rlmodule_rnn.upgrade.members import no_member

Function = Callable[..., Any]


class _RemoteWorker:
    """Takes `worker.method.remote(...)`, as the actor handle of an old worker did."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)

        def call(runner: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(runner.worker, name)(*args, **kwargs)

        return SimpleNamespace(remote=lambda *a, **k: self._actor.apply.remote(call, *a, **k))


class WorkerSet:
    """Its own members are the old ones. Any other is the group's."""

    def __init__(self, group: Any, learners: Any) -> None:
        self._group, self._learners = group, learners

    def local_worker(self) -> Any:
        runner = self._group.local_env_runner
        return runner and runner.worker

    def remote_workers(self) -> list[_RemoteWorker]:
        return list(map(_RemoteWorker, running.remote_runners(self._group)))

    def foreach_worker(
        self, func: Function, *, local_worker: bool = True, **options: Any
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

    def is_policy_to_train(self, policy_id: str, batch: Any = None) -> bool:
        return self.local_worker().is_policy_to_train(policy_id, batch)

    def sync_weights(self, policies: Any = None, from_worker: Any = None, **options: Any) -> None:
        source = from_worker or self.local_worker()
        weights = ray.put(source.get_weights(policies))
        self.foreach_worker(
            lambda worker: worker.set_weights(ray.get(weights)),
            local_worker=source is not self.local_worker(),
            remote_worker_ids=options.get("to_worker_indices"),
        )

    def __getattr__(self, name: str) -> Any:
        if hasattr(group := vars(self).get("_group"), name) and not name.startswith("__"):
            return getattr(group, name)
        raise no_member("WorkerSet", name, "Use `algorithm.env_runner_group.foreach_env_runner`.")
