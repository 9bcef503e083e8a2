"""The episode that callbacks and mapping functions get. It is whole, wherever batches are cut."""

from __future__ import annotations

import inspect
import random
from collections import defaultdict
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.utils.spaces.space_utils import flatten_to_single_ndarray

from rlmodule_rnn.upgrade.members import member_of
from rlmodule_rnn.upgrade.versions import is_before

if TYPE_CHECKING:
    from rlmodule_rnn.upgrade.handles.workers import RolloutWorker

#: What the old stack called the agent of an env that has only one.
ONLY_AGENT = "agent0"
#: What a rollout has of an old policy's extra outputs.
KEPT_OUTPUTS = (Columns.ACTION_DIST_INPUTS, Columns.ACTION_LOGP)
_NEW_WAY = (
    "Read its steps with `episode.get_observations()`, `get_actions()` and `get_rewards()`, and "
    "edit them in a connector."
)


class AgentStep(NamedTuple):
    raw: Any
    #: In the types of the policy's space.
    obs: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: Any


class RolloutMetrics(NamedTuple):
    episode_length: int
    episode_reward: float
    agent_rewards: dict[tuple[Any, str], float]
    custom_metrics: dict[str, Any]
    hist_data: dict[str, list[Any]]
    media: dict[str, Any]


class _Flag(int):
    """The episode's own flag, as the new stack has it. Called, it gives an agent's."""

    of_agent: Callable[[Any], bool]

    def __call__(self, agent_id: Hashable = ONLY_AGENT) -> bool:
        return self.of_agent(agent_id)


class _Outputs(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise KeyError(
            f"The new stack's rollouts do not compute {key!r}, only {list(self)}. For values, ask "
            "`policy.compute_single_action(obs, ...)`, whose third result has `vf_preds`."
        )


def call_mapping(
    function: Callable[..., str], agent_id: Hashable, episode: Episode, worker: object
) -> str:
    """With as much as it takes. Each release of Ray passed something else."""
    signature = inspect.signature(function)
    for args, kwargs in (
        ((agent_id, episode), {"worker": worker}),
        ((agent_id, episode, worker), {}),
        ((agent_id,), {"episode": episode, "worker": worker}),
        ((agent_id, episode), {}),
    ):
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            continue
        return function(*args, **kwargs)
    return function(agent_id)


class Episode:
    """The old stack's members, and behind them those of RLlib's current chunk."""

    def __init__(self, worker: RolloutWorker, env_id: int) -> None:
        self.worker, self.env_id, self.has_started = worker, env_id, False
        self.episode_id = random.randrange(10**18)
        self.length = self.total_agent_steps = 0
        self.total_reward = 0.0
        self.agent_rewards: dict[tuple[Any, str], float] = defaultdict(float)
        self.custom_metrics: dict[str, Any] = {}
        self.user_data: dict[str, Any] = {}
        self.hist_data: dict[str, list[Any]] = {}
        self.media: dict[str, Any] = {}
        self.last_steps: dict[Any, AgentStep] = {}
        #: RLlib's episode, while a callback runs.
        self.chunk: Any = None
        #: For each policy, its last post-processed batch of this episode.
        self.postprocessed: dict[str, Any] = {}
        self._agent_to_policy: dict[Any, str] = {}
        self._agent_reward_history: dict[Any, list[float]] = defaultdict(list)
        self._last_infos: dict[Any, Any] = {}
        self._agent_to_last_info = self._last_infos
        self._actions: dict[Any, list[Any]] = defaultdict(list)

    def note_actions(self, actions: dict[Any, Any]) -> None:
        self.length += 1
        for agent, action in actions.items():
            self._actions[agent] = [*self._actions[agent][-1:], action]

    def note_steps(self, steps: dict[Any, AgentStep], common_info: object) -> None:
        self._last_infos["__common__"] = common_info
        for agent, step in steps.items():
            if agent in self.last_steps:
                reward = self.worker.reported_reward(step.reward)
                self.total_agent_steps += 1
                self.total_reward += reward
                self.agent_rewards[agent, self.policy_for(agent)] += reward
                self._agent_reward_history[agent].append(reward)
            self.last_steps[agent], self._last_infos[agent] = step, step.info

    def metrics(self) -> RolloutMetrics:
        """It shares the dicts, which `on_episode_end` has yet to fill."""
        rewards, own = dict(self.agent_rewards), (self.custom_metrics, self.hist_data, self.media)
        if is_before(self.worker.runner.config, 2, 10):  # Which listed only the other policies.
            rewards = {key: x for key, x in rewards.items() if key[1] != DEFAULT_MODULE_ID}
        return RolloutMetrics(self.length, self.total_reward, rewards, *own)

    def is_playing(self, agent_id: Hashable) -> bool:
        return agent_id in self.last_steps and not self.last_done_for(agent_id)

    @property
    def total_env_steps(self) -> int:
        return self.length

    @property
    def batch_builder(self) -> SimpleNamespace:
        """Only what callbacks read of it: the batches that have been post-processed."""
        if not self.postprocessed:
            raise AttributeError("batch_builder")
        collectors = {name: SimpleNamespace(batches=[x]) for name, x in self.postprocessed.items()}
        return SimpleNamespace(policy_collectors=collectors)

    @property
    def policy_map(self) -> Any:
        return self.worker.policy_map

    @property
    def policy_mapping_fn(self) -> Any:
        return self.worker.policy_mapping_fn

    def policy_for(self, agent_id: Hashable = ONLY_AGENT) -> str:
        if agent_id not in self._agent_to_policy:
            config, name = self.worker.runner.config, DEFAULT_MODULE_ID
            if config.is_multi_agent:
                name = call_mapping(config.policy_mapping_fn, agent_id, self, self.worker)
            if name not in (known := self.worker.policy_spaces or config.policies):
                raise KeyError(
                    f"`policy_mapping_fn` gave the agent {agent_id!r} the policy {name!r}, but "
                    f"there are only {list(known)}."
                )
            self._agent_to_policy[agent_id] = name
        return self._agent_to_policy[agent_id]

    def get_agents(self) -> list[Any]:
        return list(self.last_steps)

    def agent_index(self, agent_id: Hashable) -> int:
        return self.get_agents().index(agent_id)

    def last_raw_obs_for(self, agent_id: Hashable = ONLY_AGENT) -> Any:
        return self.last_steps[agent_id].raw if agent_id in self.last_steps else None

    def last_observation_for(self, agent_id: Hashable = ONLY_AGENT) -> Any:
        if agent_id not in self.last_steps:
            return None
        return self.policy_map[self.policy_for(agent_id)].prepared(self.last_steps[agent_id].obs)

    def last_info_for(self, agent_id: Hashable = ONLY_AGENT) -> Any:
        return self._last_infos.get(agent_id)

    def last_terminated_for(self, agent_id: Hashable = ONLY_AGENT) -> bool:
        return agent_id in self.last_steps and self.last_steps[agent_id].terminated

    def last_truncated_for(self, agent_id: Hashable = ONLY_AGENT) -> bool:
        return agent_id in self.last_steps and self.last_steps[agent_id].truncated

    def last_done_for(self, agent_id: Hashable = ONLY_AGENT) -> bool:
        return self.last_terminated_for(agent_id) or self.last_truncated_for(agent_id)

    def last_reward_for(self, agent_id: Hashable = ONLY_AGENT) -> float:
        return (self._agent_reward_history.get(agent_id) or [0.0])[-1]

    def prev_reward_for(self, agent_id: Hashable = ONLY_AGENT) -> float:
        return [0.0, 0.0, *self._agent_reward_history.get(agent_id, [])[-2:]][-2]

    def last_action_for(self, agent_id: Hashable = ONLY_AGENT) -> Any:
        return self._action(agent_id, -1)

    def prev_action_for(self, agent_id: Hashable = ONLY_AGENT) -> Any:
        return self._action(agent_id, -2)

    def _action(self, agent_id: Hashable, index: int) -> Any:
        """As the policy gave it, in one array. Zeros before the first, as on the old stack."""
        if len(self._actions[agent_id]) >= -index:
            return flatten_to_single_ndarray(self._actions[agent_id][index])
        space = self.worker.policy_spaces[self.policy_for(agent_id)][1]
        return np.zeros_like(flatten_to_single_ndarray(space.sample()))

    def last_extra_action_outs_for(self, agent_id: Hashable = ONLY_AGENT) -> dict[str, Any]:
        outputs = self._outputs(agent_id)
        found = _Outputs({key: outputs[key] for key in KEPT_OUTPUTS if key in outputs})
        if Columns.ACTION_LOGP in found:
            found["action_prob"] = np.exp(found[Columns.ACTION_LOGP])
        return found

    last_pi_info_for = last_extra_action_outs_for

    def rnn_state_for(self, agent_id: Hashable = ONLY_AGENT) -> list[Any]:
        policy = self.policy_map[self.policy_for(agent_id)]
        if not (policy.is_recurrent() and self._actions[agent_id]):
            return policy.get_initial_state()
        state = self._outputs(agent_id)[Columns.STATE_OUT]
        return [state[key] for key in policy.module.get_initial_state()]

    def _outputs(self, agent_id: Hashable) -> _Outputs:
        """The module's outputs for the agent's last finished step."""
        own = getattr(self.chunk, "agent_episodes", {ONLY_AGENT: self.chunk}).get(agent_id)
        stored = own.extra_model_outputs if own is not None else {}
        return _Outputs({key: x.get(-1) for key, x in stored.items() if x.len_incl_lookback()})

    # What follows serves callbacks that were written for the new stack.

    def _flag(self, name: str, of_agent: Callable[[Any], bool]) -> _Flag:
        flag = _Flag(bool(getattr(self.chunk, name, False)))
        flag.of_agent = of_agent
        return flag

    is_done = property(lambda self: self._flag("is_done", self.last_done_for))
    is_terminated = property(lambda self: self._flag("is_terminated", self.last_terminated_for))
    is_truncated = property(lambda self: self._flag("is_truncated", self.last_truncated_for))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self if self.chunk is None else self.chunk)

    def __len__(self) -> int:
        return self.length if self.chunk is None else len(self.chunk)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, steps: slice) -> Any:
        return self.chunk[steps]

    def __getattr__(self, name: str) -> Any:
        return member_of(vars(self).get("chunk"), "episode", name, _NEW_WAY)
