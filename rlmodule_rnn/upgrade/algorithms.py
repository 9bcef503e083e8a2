"""RLlib's algorithms, with the constructor, members and results that they had on the old stack.

Algorithm checkpoints name these classes by their paths.
"""

from __future__ import annotations

import copy
import importlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

from gymnasium import Env, Space
from ray import tune
from ray.rllib.algorithms import algorithm, appo, bc, cql, dqn, impala, marwil, ppo, sac
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.tune.registry import get_trainable_cls

from rlmodule_rnn._old_stack.tune import TRAINABLE_ARGUMENTS
from rlmodule_rnn._ray.remnants import old_setting
from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn.upgrade import league, own_policies, results
from rlmodule_rnn.upgrade.acting import OldActing
from rlmodule_rnn.upgrade.building import adapt, count_schedules_in_agent_steps
from rlmodule_rnn.upgrade.callbacks import AlgorithmCallbacks
from rlmodule_rnn.upgrade.envs.tasks import TaskSettableEnv
from rlmodule_rnn.upgrade.handles.learners import LearnerLink
from rlmodule_rnn.upgrade.handles.module_policy import ModulePolicy
from rlmodule_rnn.upgrade.handles.workers import WorkerSet
from rlmodule_rnn.upgrade.loggers import Logger, logger_for
from rlmodule_rnn.upgrade.models import shared_model
from rlmodule_rnn.upgrade.old_names import with_old_names
from rlmodule_rnn.upgrade.runners import OLD_RUNNERS
from rlmodule_rnn.upgrade.saving.methods import OldSaving
from rlmodule_rnn.upgrade.scripted import ToTrain
from rlmodule_rnn.upgrade.versions import WRITTEN_FOR, setting


class Algorithm(OldActing, OldSaving, algorithm.Algorithm):
    """Takes an old config or an upgraded one. It goes before RLlib's class among the bases."""

    config: AlgorithmConfig
    _logger: Any = None
    #: What a `custom_evaluation_function` of the old kind has just returned.
    custom_evaluation: dict[str, Any] | None = None

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if own := vars(cls).get("get_default_config"):
            cls.get_default_config = classmethod(_returning_an_object(own))

    def __init__(
        self,
        config: AlgorithmConfig | Mapping[str, Any] | None = None,
        env: str | Callable[..., Env] | None = None,
        logger_creator: Callable[..., Logger] | None = None,
        **kwargs: object,
    ) -> None:
        config = self.upgraded({} if config is None else config)
        if env is not None:
            config.env = env
        if kwargs.get("storage") is None:
            self._logger = logger_for(config, type(self).__name__, logger_creator)
        elif logger_creator is not None:
            kwargs["logger_creator"] = logger_creator  # Tune's own, in some releases of Ray.
        self._history: list[Any] = []
        self._counted: dict[str, int] = {}
        own_policies.note_default_policy(config, type(self))
        config = adapt(config)
        own_policies.note_hooks(config, has_adapter=config.env_runner_cls in OLD_RUNNERS.values())
        super().__init__(config=config, **kwargs)

    @classmethod
    def with_updates(cls, **given: object) -> type:
        return own_policies.with_updates(cls, given)

    @classmethod
    def upgraded(cls, config: AlgorithmConfig | Mapping[str, Any], written_for: str = "") -> Any:
        """A config of its own, as an object."""
        from rlmodule_rnn.upgrade.config import upgrade_config  # Which names these classes.

        if isinstance(config, Mapping) and "class" in config:
            config = AlgorithmConfig.from_state({WRITTEN_FOR: "", **config})
        if WRITTEN_FOR not in (config if isinstance(config, Mapping) else vars(config)):
            return upgrade_config(config, cls, written_for=written_for)
        if isinstance(config, Mapping):
            return cls.get_default_config().update_from_dict(config)
        return config.copy(copy_frozen=False)

    @classmethod
    def for_class(cls, saved: type | str) -> Any:
        """The class that opens a checkpoint of `saved`: a class, or the name of a lost one."""
        found = upgraded_class(saved) if isinstance(saved, str) else upgrade_algorithm(saved)
        return found or cls

    @classmethod
    def default_resource_request(cls, config: AlgorithmConfig | Mapping[str, Any]) -> Any:
        return super().default_resource_request(cls.upgraded(config).to_dict())

    @property
    def callbacks(self) -> Any:
        return self._callbacks

    @callbacks.setter
    def callbacks(self, objects: Sequence[RLlibCallback]) -> None:
        first = {"on_algorithm_init": self._when_built, "on_evaluate_end": self._when_evaluated}
        self._callbacks = AlgorithmCallbacks(objects)
        self._callbacks.call_first(first)

    def _when_built(self, **kwargs: object) -> None:
        if worker := getattr(self.env_runner_group and self.env_runner, "worker", None):
            self._link = worker.learners = LearnerLink(self)
            for name in worker.modules:
                self._link.policy_added(name)
        count_schedules_in_agent_steps(self)
        self.config = with_old_names(self.config, shared_model(self.config))

    def after_restoring(self) -> None:
        self._counted = results.counters_in(self.metrics.peek(), self.config)
        if self._link:
            self._link.learners_changed()

    # Results.

    def _finished_episodes(self, group: EnvRunnerGroup) -> list[Any]:
        found = group.foreach_env_runner(lambda runner: runner.worker.get_metrics())
        return [episode for own in found for episode in own]

    def step(self) -> dict[str, Any]:
        config, link = self.config, self._link
        if link:
            link.flush()
        result = super().step()
        result.get("evaluation", {}).pop("evaluation", None)
        if link:
            link.learners_changed()
            fresh = self._finished_episodes(self.env_runner_group)
            window = max(config.metrics_num_episodes_for_smoothing, len(fresh))
            self._history = (self._history + fresh)[-window:]
            keep = old_setting(config, "keep_per_episode_custom_metrics")
            results.add_summary(result, results.summarize_episodes(self._history, fresh, keep))
        else:
            results.add_summary(result, results.summary_without_episodes(result))
        counters = results.counters_in(result, self.config)
        results.add_progress(
            result, counters, self._counted, config.count_steps_by.removesuffix("_steps")
        )
        self._counted = counters
        self._counters.update(counters)
        if choose_task := setting(config, "env_task_fn"):
            self.workers.foreach_env_with_context(
                lambda env, context: _set_task(env, choose_task(result, env, context))
            )
        return result

    def evaluate(self, *args: object, **kwargs: object) -> dict[str, Any]:
        """Its keys are also under "evaluation", where Ray had them until 2.9."""
        if self._link:
            self._link.flush()
        return super().evaluate(*args, **kwargs)

    def _when_evaluated(self, *, evaluation_metrics: dict[str, Any], **kwargs: object) -> None:
        found, custom, self.custom_evaluation = evaluation_metrics, self.custom_evaluation, None
        if self._link:
            episodes = self._finished_episodes(self.eval_env_runner_group or self.env_runner_group)
            keep = old_setting(self.config, "keep_per_episode_custom_metrics")
            summary = results.summarize_episodes(episodes, None, keep)
        else:
            summary = results.summary_without_episodes(found)
        if custom is None or summary.keys() <= custom.keys():
            results.add_summary(found, custom or summary)
        found.update(custom or {})
        if "num_env_steps_sampled" in found.get("env_runners", ()):
            found["timesteps_this_iter"] = int(found["env_runners"]["num_env_steps_sampled"])
        found["evaluation"] = dict(found)

    @property
    def logdir(self) -> Any:
        return super().logdir if self._logger is None else self._logger.logdir

    def _setup_logdir(self) -> None:
        if self._logger is None:
            super()._setup_logdir()

    def log_result(self, result: dict[str, Any]) -> None:
        super().log_result(result)
        if self._logger is not None:
            self._logger.on_result(result)

    def cleanup(self) -> None:
        super().cleanup()
        if self._logger is not None:
            self._logger.close()

    # Policies and workers.

    def _workers_of(self, group: EnvRunnerGroup) -> Any:
        if self._link is None:
            raise NotImplementedError(
                "This algorithm has offline data, or env runners, connectors or vector envs of the "
                "new stack's, and so no old workers or policies. Use `env_runner_group`, "
                "`get_module` and `rlmodule_rnn.Agent`."
            )
        return group and WorkerSet(group, self._link)

    workers = property(lambda self: self._workers_of(self.env_runner_group))
    evaluation_workers = property(lambda self: self._workers_of(self.eval_env_runner_group))

    def get_policy(self, policy_id: str = DEFAULT_MODULE_ID) -> ModulePolicy | None:
        return self.workers.local_worker().get_policy(policy_id)

    def get_weights(self, policies: Collection[str] | None = None) -> dict[str, Any]:
        if self._link is None:
            return super().get_weights(policies)
        return self.workers.local_worker().get_weights(policies)

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        self.workers.local_worker().set_weights(weights)

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        if self._link:
            self._link.learners_changed()

    def add_policy(
        self,
        policy_id: str,
        policy_cls: type | None = None,
        policy: ModulePolicy | None = None,
        *,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        config: AlgorithmConfig | Mapping[str, Any] | None = None,
        policy_state: Mapping[str, Any] | None = None,
        policy_mapping_fn: Callable[..., str] | None = None,
        policies_to_train: ToTrain | None = None,
        **kwargs: object,
    ) -> Any:
        spaces = observation_space, action_space
        if policy is not None:
            policy_cls, config, policy_state = type(policy), policy.config, policy.get_state()
            spaces = policy.observation_space, policy.action_space
        spec, settings = league.spec_for(self, policy_id, policy_cls, spaces, config)
        league.add_module(self, policy_id, spec, settings)
        league.set_roles(self, policy_mapping_fn, policies_to_train)
        added = self._policy(policy_id)
        if policy_state is not None:
            added.set_state(policy_state)
        return added

    def remove_policy(
        self,
        policy_id: str = DEFAULT_MODULE_ID,
        *,
        policy_mapping_fn: Callable[..., str] | None = None,
        policies_to_train: ToTrain | None = None,
        **kwargs: object,
    ) -> None:
        self._policy(policy_id)  # Raises the error for an unknown one.
        league.set_roles(self, policy_mapping_fn, policies_to_train)
        league.remove_module(self, policy_id)
        self.after_restoring()

    def export_policy_model(
        self, export_dir: str, policy_id: str = DEFAULT_MODULE_ID, onnx: int | None = None
    ) -> None:
        self._policy(policy_id).export_model(export_dir, onnx)

    def export_policy_checkpoint(self, export_dir: str, policy_id: str = DEFAULT_MODULE_ID) -> None:
        self._policy(policy_id).export_checkpoint(export_dir)


def _set_task(env: TaskSettableEnv, task: object) -> None:
    if env.get_task() != task:
        env.set_task(task)


def _rllibs(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__.startswith("ray."))


def _returning_an_object(method: classmethod) -> Any:
    """Ray 1's `get_default_config` returned a dict."""

    def get_default_config(cls: Any) -> Any:
        config = method.__get__(None, cls)()
        if isinstance(config, Mapping):
            config = _rllibs(cls).get_default_config().update_from_dict(copy.deepcopy(dict(config)))
        return config

    return get_default_config


class PPO(Algorithm, ppo.PPO):
    """RLlib's PPO, with the members of the old stack."""


class APPO(Algorithm, appo.APPO):
    """RLlib's APPO, with the members of the old stack."""


class IMPALA(Algorithm, impala.IMPALA):
    """RLlib's IMPALA, with the members of the old stack."""


class DQN(Algorithm, dqn.DQN):
    """RLlib's DQN, with the members of the old stack."""


class SAC(Algorithm, sac.SAC):
    """RLlib's SAC, with the members of the old stack."""


class BC(Algorithm, bc.BC):
    """RLlib's BC, with the members of the old stack."""


class MARWIL(Algorithm, marwil.MARWIL):
    """RLlib's MARWIL, with the members of the old stack."""


class CQL(Algorithm, cql.CQL):
    """RLlib's CQL, with the members of the old stack."""


_OURS = {cls.__bases__[-1]: cls for cls in (Algorithm, *Algorithm.__subclasses__())}


def upgraded_class(name: str) -> Any:
    """One of ours, by Tune's name for it or by that of its class in any Ray."""
    ours = importlib.import_module(__package__)
    name = name.removesuffix("Trainer").upper()
    return getattr(ours, name) if name in ours.__all__ else None


@cache
def _with_old_members(cls: Any) -> Any:
    stock = _rllibs(cls)
    ours = _OURS.get(stock) or mixed(Algorithm, stock)
    # Between theirs and RLlib's, so that their `super()` calls get the old results.
    return ours if cls is stock else type(cls.__name__, (cls, ours), {})


def upgrade_algorithm(trainable: object) -> Any:
    """The class of an algorithm, given by class or by name, with the members of the old stack.

    A function that takes `reporter` or `checkpoint_dir` is given them. Anything else that Tune runs
    is returned as it is.
    """
    if inspect.isfunction(trainable):
        return _with_old_arguments(trainable)
    cls: Any = trainable
    if isinstance(trainable, str):
        cls = upgraded_class(trainable) or get_trainable_cls(trainable)
    bases = getattr(cls, "__mro__", ())
    if algorithm.Algorithm not in bases:
        return trainable
    return cls if Algorithm in bases else _with_old_members(cls)


def _with_old_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    """Ray 1's Tune passed more than the config. Any other function is returned as it is."""
    names = inspect.signature(function).parameters.keys() & TRAINABLE_ARGUMENTS
    if not names:
        return function

    def report(**metrics: object) -> None:
        tune.report(metrics)

    def trial(config: Mapping[str, Any], **given: object) -> Any:
        checkpoint = tune.get_checkpoint() if "checkpoint_dir" in names else None
        old = {"reporter": report, "checkpoint_dir": checkpoint and checkpoint.to_directory()}
        return function(config, **{name: old[name] for name in names}, **given)

    trial.__name__ = function.__name__  # Tune names its trials by it.
    return trial
