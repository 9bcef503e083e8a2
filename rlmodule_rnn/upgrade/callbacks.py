"""Calls callbacks that were written for either stack, with the arguments of both."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from rlmodule_rnn._old_stack.table import HOOKS_NEVER_CALLED
from rlmodule_rnn.policies.base import TorchPolicy
from rlmodule_rnn.policies.model import TrainBatch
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

    def _call(self, function: Callable[[Any], Any], **given: Any) -> None:
        old = {"env": given.get("base_env"), "policy": given.get("policies")}
        if originals := given.get("original_batches"):
            old |= {"post_batch": given["postprocessed_batch"], "all_pre_batches": originals}
            old["pre_batch"] = originals[given["agent_id"]]
        function(given | old)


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
        self._objects, self._first = list(objects), dict[str, Callable[..., None]]()
        self._hooks: dict[str, list[Callable[[dict[str, Any]], Any]]] = {}
        names = {name for cls in (RLlibCallback, DefaultCallbacks) for name in vars(cls)}
        for name in (name for name in sorted(names) if name.startswith("on_")):
            found = (_own_hook(one, name) for one in _flattened(objects))
            if hooks := list(map(_taking_what_it_names, filter(None, found))):
                self._hooks[name] = hooks
        for name in names & {*self._hooks, *_OLD_NAMES}:
            setattr(self, name, partial(self.call, name))

    def call_first(self, functions: Mapping[str, Callable[..., None]]) -> None:
        """Lets our own code finish its part before the user's hook sees it."""
        self._first.update(functions)
        for name in functions:
            setattr(self, name, partial(self.call, name))

    def listens_to(self, name: str) -> bool:
        return name in self._hooks

    def call(self, name: str, /, **given: object) -> None:
        if name in self._first:
            self._first[name](**given)
        for one in (name, *_OLD_NAMES.get(name, ())):
            if one in self._hooks:
                arguments = given | self.old_arguments(one, given)
                for hook in self._hooks[one]:
                    hook(arguments)

    def old_arguments(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        return {}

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
    def old_arguments(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        algorithm = given["algorithm"]
        if name != "on_workers_recreated":
            return {"trainer": algorithm}
        workers = algorithm.evaluation_workers if given["is_evaluation"] else algorithm.workers
        return {"worker_set": workers, "worker_ids": given["env_runner_indices"]}


def training_hooks(classes: Sequence[Any]) -> set[str]:
    """Those that need an old policy, and do anything. Building the classes may have effects."""
    found = set()
    for cls in classes:
        if cls.__name__ == "_MultiCallbacks":  # RLlib's own way to combine them.
            inner = inspect.getclosurevars(cls.__init__).nonlocals["callback_class_list"]
            found |= training_hooks(inner)
            continue
        functions = getattr(cls, "functions", {}) if issubclass(cls, FunctionCallbacks) else {}
        found |= {"on_postprocess_trajectory"} if functions.get("on_postprocess_traj") else set()
        hooks = {name: _own_hook(cls, name) for name in HOOKS_NEVER_CALLED}
        found |= {name for name, hook in hooks.items() if hook and _does_anything(hook)}
    return found


def _does_anything(hook: Callable[..., Any]) -> bool:
    code = inspect.unwrap(hook).__code__
    return any(step.opname.startswith(("CALL", "STORE", "RAISE")) for step in dis.Bytecode(code))


class OnLearn:
    """Calls `on_learn_on_batch` in a learner. Algorithm checkpoints name it by its path."""

    def __init__(self, classes: Sequence[type]) -> None:
        self._callbacks = Callbacks([cls() for cls in classes])

    def __call__(self, policy: TorchPolicy, batch: TrainBatch) -> dict[str, Any]:
        result: dict[str, Any] = {}
        self._callbacks.call("on_learn_on_batch", policy=policy, train_batch=batch, result=result)
        return result
