"""An env runner as an old `RolloutWorker`, and its envs as a `BaseEnv`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule

from rlmodule_rnn._ray import running
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn._util.statistics import state_holding, statistics_name
from rlmodule_rnn.checkpoints.converted import Converted
from rlmodule_rnn.connectors.rewards import ClipRewards
from rlmodule_rnn.ported.filter import OldMeanStdFilter
from rlmodule_rnn.upgrade.handles.batches import old_batch
from rlmodule_rnn.upgrade.handles.configs import with_old_names
from rlmodule_rnn.upgrade.handles.episodes import RolloutMetrics
from rlmodule_rnn.upgrade.handles.module_policy import ModulePolicy
from rlmodule_rnn.upgrade.handles.policy import as_array
from rlmodule_rnn.upgrade.members import no_member
from rlmodule_rnn.upgrade.scripted import ScriptedModule
from rlmodule_rnn.upgrade.versions import is_before

if TYPE_CHECKING:
    from rlmodule_rnn.upgrade.handles.learners import LearnerLink


def state_for(module: Any, weights: Any) -> Any:
    """What `module.set_state` takes, for what `Policy.set_weights` took."""
    if isinstance(module, ScriptedModule):
        return {"weights": weights}
    return map_leaves(lambda x: as_array(x).copy(), dict(weights))


def weights_of(module: Any, state: Any) -> Any:
    """What `Policy.get_weights` gave, for a state of `module`."""
    return (
        module.policy.get_weights()
        if isinstance(module, ScriptedModule)
        else state_for(module, state)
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


class _PolicyMap(Mapping[str, ModulePolicy]):
    def __init__(self, worker: RolloutWorker) -> None:
        self._worker, self._handles = worker, dict[str, ModulePolicy]()

    def __getitem__(self, name: str) -> ModulePolicy:
        if name not in self._worker.modules:
            self._handles.pop(name, None)
            raise KeyError(f"There is no policy {name!r}, only {list(self)}.")
        if name not in self._handles:
            self._handles[name] = ModulePolicy(self._worker, name)
        return self._handles[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._worker.modules)

    def __len__(self) -> int:
        return len(self._worker.modules)


class RolloutWorker:
    """Its own members are the old ones. Any other is the env runner's."""

    def __init__(self, runner: Any) -> None:
        self.runner = runner
        self.adapters: list[Any] = []
        self.policy_spaces: dict[str, tuple[Any, Any]] = {}
        #: The episodes that have ended since `get_metrics` was last called.
        self.finished: list[RolloutMetrics] = []
        #: Set on the algorithm's local worker, whose policies were the ones that learned.
        self.learners: LearnerLink | None = None
        self.policy_map, self.async_env = _PolicyMap(self), BaseEnv(self)

    # What a policy needs of its home.

    @property
    def modules(self) -> Mapping[str, Any]:
        module = self.runner.module
        return (
            dict(module.items())
            if isinstance(module, MultiRLModule)
            else {DEFAULT_MODULE_ID: module}
        )

    def module(self, name: str, to_edit: bool = False) -> Any:
        if self.learners:
            self.learners.refresh(name, to_edit)
        return self.modules[name]

    def config_of(self, name: str) -> Any:
        config = self.runner.config.get_config_for_module(name)
        return with_old_names(config, self.modules[name].model_config)

    def weights(self, name: str) -> Any:
        module = self.module(name)
        return weights_of(
            module, self.learners.weights(name) if self.learners else module.get_state()
        )

    def rest(self, name: str, with_optimizer: bool = False) -> Converted:
        config, found = self.runner.config, self.connector(OldMeanStdFilter)
        clipper = self.connector(ClipRewards)
        return Converted(
            config.normalize_actions,
            config.clip_actions,
            clipper and clipper.limit,
            clipped_in_rollouts=clipper is not None,
            env_steps=int(self.runner.num_env_steps_sampled_lifetime),
            statistics=found and found.totals.get(self._statistics_name(name)),
            **(self.learners.progress(name) if with_optimizer and self.learners else {}),
        )

    def load(self, name: str, weights: Any, rest: Converted | None = None) -> None:
        state = state_for(self.modules[name], weights)
        if self.learners:
            self.learners.load(name, state, rest)
        else:
            self.load_here(name, state, rest)

    def load_here(self, name: str, state: Any, rest: Converted | None) -> None:
        self.modules[name].set_state(state)
        if rest and rest.statistics is not None and (found := self.connector(OldMeanStdFilter)):
            given = state_holding({self._statistics_name(name): rest.statistics})
            found.set_state(
                given | {"statistics": found.get_state()["statistics"] | given["statistics"]}
            )

    def _statistics_name(self, name: str) -> str:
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

    def set_policy_mapping_fn(self, policy_mapping_fn: Any = None) -> None:
        if policy_mapping_fn is not None:
            self.runner.config.multi_agent(policy_mapping_fn=policy_mapping_fn)

    def set_is_policy_to_train(self, is_policy_to_train: Any = None) -> None:
        if is_policy_to_train is not None:
            self.runner.config.multi_agent(policies_to_train=is_policy_to_train)
            if self.learners:
                self.learners.set_policies_to_train(is_policy_to_train)

    set_policies_to_train = set_is_policy_to_train

    def is_policy_to_train(self, policy_id: str, batch: Any = None) -> bool:
        chosen = self.runner.config.policies_to_train
        return (
            chosen(policy_id, batch) if callable(chosen) else chosen is None or policy_id in chosen
        )

    def get_policies_to_train(self, batch: Any = None) -> set[str]:
        return {name for name in self.modules if self.is_policy_to_train(name, batch)}

    policies_to_train = property(get_policies_to_train, set_is_policy_to_train)

    def get_policy(self, policy_id: str = DEFAULT_MODULE_ID) -> ModulePolicy | None:
        return self.policy_map.get(policy_id)

    def for_policy(self, func: Any, policy_id: str = DEFAULT_MODULE_ID, **kwargs: Any) -> Any:
        return func(self.policy_map[policy_id], **kwargs)

    def foreach_policy(self, func: Callable[..., Any], **kwargs: Any) -> list[Any]:
        return [func(policy, name, **kwargs) for name, policy in self.policy_map.items()]

    def foreach_policy_to_train(self, func: Callable[..., Any], **kwargs: Any) -> list[Any]:
        names = filter(self.is_policy_to_train, self.policy_map)
        return [func(self.policy_map[name], name, **kwargs) for name in names]

    foreach_trainable_policy = foreach_policy_to_train

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return [func(adapter.env) for adapter in self.adapters]

    def foreach_env_with_context(self, func: Callable[[Any, Any], Any]) -> list[Any]:
        return [func(adapter.env, adapter.context) for adapter in self.adapters]

    def get_weights(self, policies: Any = None) -> dict[str, Any]:
        names = [policies] if isinstance(policies, str) else policies
        return {name: self.weights(name) for name in self.modules if names is None or name in names}

    def set_weights(self, weights: Mapping[str, Any], global_vars: Any = None) -> None:
        for name, own in weights.items():
            self.policy_map[name].set_weights(own)

    def sample(self) -> Any:
        if self.learners:
            self.learners.flush()
        return old_batch(self.runner.sample(), self)

    def get_metrics(self) -> list[RolloutMetrics]:
        finished, self.finished = self.finished, []
        return finished

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return func(self, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if hasattr(runner := vars(self).get("runner"), name) and not name.startswith("__"):
            return getattr(runner, name)
        raise no_member(
            "RolloutWorker",
            name,
            "An env runner only samples. Learning is done by `algorithm.learner_group`, and "
            "policies are added by `algorithm.add_policy`.",
        )
