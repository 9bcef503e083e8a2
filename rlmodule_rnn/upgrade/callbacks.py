"""Calls callbacks that were written for either stack, with the arguments of both."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from rlmodule_rnn._old_stack.table import HOOKS_NEVER_CALLED
from rlmodule_rnn.upgrade.handles.batches import Samples

if TYPE_CHECKING:
    from rlmodule_rnn.upgrade.handles.workers import RolloutWorker

_OF_EPISODES = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end")
#: The old hooks that a new one also calls.
_OLD_NAMES = {
    "on_algorithm_init": ["on_trainer_init"],
    "on_env_runners_recreated": ["on_workers_recreated"],
}


def _nothing(self: Any, *args: object, **kwargs: object) -> None:
    """Takes whatever a subclass passes on with `super()`."""


class DefaultCallbacks(RLlibCallback):
    """The base of callbacks that were written for the old stack, with the hooks of every Ray."""

    def __init__(self, legacy_callbacks_dict: Mapping[str, Any] | None = None) -> None:
        pass

    on_algorithm_init = on_trainer_init = on_train_result = on_checkpoint_loaded = _nothing
    on_episode_created = on_episode_start = on_episode_step = on_episode_end = _nothing
    on_evaluate_start = on_evaluate_end = on_sample_end = on_workers_recreated = _nothing
    on_create_policy = on_sub_environment_created = _nothing
    on_learn_on_batch = on_postprocess_trajectory = _nothing


class FunctionCallbacks(DefaultCallbacks):
    """Ray 0.8's dict of functions, each of which takes one dict."""

    functions: Mapping[str, Any]

    def __init__(self) -> None:
        for name, function in self.functions.items():
            name = "on_postprocess_trajectory" if name == "on_postprocess_traj" else name
            if function:
                setattr(self, name, partial(self._call, function))

    def _call(self, function: Callable[[Any], Any], **given: object) -> None:
        function(given | {"env": given.get("base_env"), "policy": given.get("policies")})


def _flattened(objects: Sequence[Any]) -> Iterator[Any]:
    for one in objects:
        inner = getattr(one, "_callback_list", None)  # RLlib's own way to combine them.
        yield from [one] if inner is None else _flattened(inner)


def _own_hook(callback: RLlibCallback, name: str) -> Callable[..., Any] | None:
    hook = getattr(callback, name, None)
    is_stock = getattr(hook, "__func__", hook) in (_nothing, getattr(RLlibCallback, name, None))
    return None if is_stock else hook


def _taking_what_it_names(hook: Callable[..., Any]) -> Callable[[dict[str, Any]], Any]:
    parameters = inspect.signature(hook).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return lambda given: hook(**given)
    return lambda given: hook(**{key: given[key] for key in parameters if key in given})


class Callbacks(RLlibCallback):
    """What RLlib calls in place of the user's objects. It has their attributes too.

    A hook that none of them has stays RLlib's empty one, which the fast path skips.
    """

    def __init__(self, objects: Sequence[Any]) -> None:
        self._objects = list(objects)
        self._hooks: dict[str, list[Callable[[dict[str, Any]], Any]]] = {}
        names = {name for cls in (RLlibCallback, DefaultCallbacks) for name in vars(cls)}
        for name in (name for name in sorted(names) if name.startswith("on_")):
            found = (_own_hook(one, name) for one in _flattened(objects))
            if hooks := list(map(_taking_what_it_names, filter(None, found))):
                self._hooks[name] = hooks
        for name in names & {*self._hooks, *_OLD_NAMES}:
            setattr(self, name, partial(self.call, name))

    def listens_to(self, name: str) -> bool:
        return name in self._hooks

    def call(self, name: str, /, **given: object) -> None:
        for one in (name, *_OLD_NAMES.get(name, ())):
            if one in self._hooks:
                arguments = given | self.old_arguments(one, given)
                for hook in self._hooks[one]:
                    hook(arguments)

    def old_arguments(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def __getitem__(self, index: int) -> Any:
        return self._objects[index]

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_objects", [None])[0], name)


class RunnerCallbacks(Callbacks):
    def __init__(self, objects: Sequence[Any], worker: RolloutWorker) -> None:
        super().__init__(objects)
        self._worker = worker

    def old_arguments(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        worker = self._worker
        old = {"worker": worker, "base_env": worker.async_env, "policies": worker.policy_map}
        if name in _OF_EPISODES:
            adapter = worker.adapters[given["env_index"]]
            episode = adapter.next_episode() if name == _OF_EPISODES[0] else adapter.episode
            old["episode"], episode.chunk = episode, given["episode"]
        elif name == "on_sample_end":
            old["samples"] = Samples(given["samples"], worker)
        return old


class AlgorithmCallbacks(Callbacks):
    """Lets the algorithm finish its own part before the user's hook sees it."""

    def __init__(self, objects: Sequence[Any], first: Mapping[str, Callable[..., None]]) -> None:
        super().__init__(objects)
        self._first = first
        for name in first:
            setattr(self, name, partial(self.call, name))
        for name in self._hooks.keys() & HOOKS_NEVER_CALLED.keys():
            warnings.warn(
                f"The new stack never calls `{name}`. Its work belongs in "
                f"{HOOKS_NEVER_CALLED[name]}.",
                stacklevel=2,
            )

    def call(self, name: str, /, **given: object) -> None:
        if name in self._first:
            self._first[name](**given)
        super().call(name, **given)

    def old_arguments(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        algorithm = given["algorithm"]
        if name != "on_workers_recreated":
            return {"trainer": algorithm}
        workers = algorithm.evaluation_workers if given["is_evaluation"] else algorithm.workers
        return {"worker_set": workers, "worker_ids": given["env_runner_indices"]}
