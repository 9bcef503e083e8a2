"""Set-ups on which the fast path is held to RLlib's own, and what is compared."""

import random

import numpy as np
import pytest
import torch
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rlmodule_rnn import _ray, configure, recurrent_spec
from rlmodule_rnn._ray.hooks import FAST_RELEASES
from rlmodule_rnn.fast.comparing import first_difference
from tests.support.rl import BOX, THREE, many_agents_config, ported_spec, small_config

needs_fast_path = pytest.mark.skipif(
    FAST_RELEASES[0] > _ray.RELEASE, reason="the fast path is off on this Ray"
)

MASKED = Dict(action_mask=MultiBinary(3), x=BOX)
NESTED = Dict(
    action_mask=Dict(z=MultiBinary(2), a=Dict(pick=Box(0, 1, (4,), bool))),
    seen=Tuple([Discrete(2, start=1), Box(-9, 9, (2,), np.float64), Box(0, 1, ())]),
    image=Box(0, 255, (8, 8, 1), np.uint8),
)
NESTED_ACTIONS = Dict(
    z=Discrete(2, start=1), a=Dict(aim=Box(-2, 3, ()), pick=MultiDiscrete([2, 2]))
)


def spec(**options):
    return recurrent_spec(**{"core": "lstm", "hidden_size": 8, "max_seq_len": 5, **options})


def one_agent(spec, obs_space=BOX, action_space=THREE, algorithm="PPO"):
    return small_config(algorithm, spec, obs_space, action_space, 1e-3).learners(learner_class=None)


def many_agents(order, *specs, spaces=(MASKED, THREE)):
    return many_agents_config("PPO", specs, order, *spaces, 1e-3).learners(learner_class=None)


class Scale(ConnectorV2):
    """Edits the episode, adds a column, and has state."""

    calls = 0

    def __call__(self, *, batch, episodes, metrics=None, **kwargs):
        self.calls += 1
        for episode in self.single_agent_episode_iterator(episodes):
            obs = episode.get_observations(-1)
            episode.set_observations(new_data={**obs, "x": obs["x"] / self.calls}, at_indices=-1)
            self.add_batch_item(batch, "age", episode.t, episode)
        if metrics:
            metrics.log_value("scaled", 1, reduce="sum")
        return batch

    def get_state(self, *args, **kwargs):
        return {"calls": self.calls}


class Shape(ConnectorV2):
    """A learner connector that edits rewards, adds columns and takes steps out of the loss."""

    def __call__(self, *, batch, episodes, **kwargs):
        for episode in self.single_agent_episode_iterator(episodes, False):
            count = len(episode)
            episode.set_rewards(new_data=episode.get_rewards(0) + 1, at_indices=0)
            self.add_n_batch_items(batch, "listed", list(range(count)), count, episode)
            self.add_n_batch_items(batch, "batched", {"a": np.ones((count, 2))}, count, episode)
        for mask in batch["loss_mask"].values():
            mask[0] = len(mask) % 3 > 0
        return batch


class Diary(RLlibCallback):
    """Writes into each episode what it could see when it was called."""

    def note(self, event, episode, env_index, prev_episode_chunks=(), **kwargs):
        entry = event, env_index, len(episode), episode.get_return(), len(prev_episode_chunks)
        episode.custom_data.setdefault("diary", []).append(entry)

    def on_episode_created(self, *, episode, env_index, **kwargs):
        episode.custom_data["env"] = env_index

    def on_episode_start(self, **kwargs):
        self.note("start", **kwargs)

    def on_episode_step(self, **kwargs):
        self.note("step", **kwargs)

    def on_episode_end(self, *, metrics_logger, **kwargs):
        self.note("end", **kwargs)
        metrics_logger.log_value("endings", 1, reduce="sum")


def with_users_parts(config):
    config.env_runners(env_to_module_connector=lambda env, spaces, device: Scale())
    return config.learners(learner_connector=lambda *spaces: Shape()).callbacks(Diary)


RLLIBS_LSTM = {"use_lstm": True, "lstm_cell_size": 4, "fcnet_hiddens": [4], "max_seq_len": 3}
HISTORY = {"prev_action": True, "prev_reward": True}

#: Every env here ends episodes by termination and by truncation, and every sample cuts some.
IN_LOCKSTEP = {
    "masked": lambda: one_agent(spec(), MASKED),
    "nested": lambda: one_agent(spec(core="gru", **HISTORY), NESTED, NESTED_ACTIONS),
    "no memory": lambda: one_agent(spec(core="none", **HISTORY), MASKED),
    "clipped": lambda: one_agent(spec(core="mingru", **HISTORY), BOX, Box(-1, 1, (2,))).environment(
        clip_rewards=0.5, normalize_actions=False, clip_actions=True
    ),
    "lists": lambda: one_agent(spec(num_layers=2, **HISTORY), NESTED, NESTED_ACTIONS).env_runners(
        episodes_to_numpy=False, episode_lookback_horizon=4
    ),
    "one env": lambda: (
        one_agent(spec(max_seq_len=1, vf_share_layers=True))
        .env_runners(num_envs_per_env_runner=1, episode_lookback_horizon=4)
        .environment(normalize_actions=False)
    ),
    "ported": lambda: one_agent(
        ported_spec("masked.MaskedLstm"), Dict(action_mask=Box(0, 1, (3,)), x=BOX)
    ),
    "ported with views": lambda: one_agent(
        ported_spec("views.Stacker"), Dict(a=Discrete(2), b=BOX)
    ),
    "whole episodes": lambda: one_agent(
        spec(core="lru", max_seq_len=None, normalize_values=True, **HISTORY), MASKED
    ),
    "filter": lambda: one_agent(spec(normalize_observations=True), NESTED, NESTED_ACTIONS),
    "old filter": lambda: one_agent(
        ported_spec("views.Stacker"), Dict(a=Discrete(2), b=BOX)
    ).env_runners(observation_filter="MeanStdFilter"),
    "callbacks and filter": lambda: one_agent(
        spec(normalize_observations=True, **HISTORY), NESTED, NESTED_ACTIONS
    ).callbacks(Diary),
    "callbacks and whole episodes": lambda: (
        one_agent(spec(max_seq_len=None), MASKED).callbacks(Diary).environment(clip_rewards=0.5)
    ),
    "short episodes": lambda: one_agent(spec(max_seq_len=24, **HISTORY), MASKED),
    "APPO": lambda: one_agent(spec(), MASKED, algorithm="APPO"),
    "IMPALA": lambda: one_agent(spec(core="attention"), MASKED, algorithm="IMPALA"),
}
IN_RLLIBS_LOOP = {
    "user's parts": lambda: with_users_parts(one_agent(spec(**HISTORY), MASKED)),
    "together": lambda: many_agents("together", spec(), spaces=(NESTED, NESTED_ACTIONS)),
    "turns": lambda: many_agents(
        "random", spec(normalize_observations=True, **HISTORY), spec(core="none")
    ),
    "late, with user's parts": lambda: with_users_parts(
        many_agents("late", spec(), spec(core="gru"))
    ),
    "beside RLlib's module": lambda: many_agents(
        "round", spec(), RLModuleSpec(model_config=RLLIBS_LSTM), spaces=(BOX, THREE)
    ),
}
SET_UPS = IN_LOCKSTEP | IN_RLLIBS_LOOP


def seed_everything():
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)


def runner_for(config, fast):
    config = configure(config, fast=fast)
    stock = MultiAgentEnvRunner if config.is_multi_agent else SingleAgentEnvRunner
    return (config.env_runner_cls or stock)(config=config)


def learner_for(config, runner, fast):
    config = configure(config, fast=fast)
    learner = config.learner_class(
        config=config, module_spec=config.get_multi_rl_module_spec(spaces=runner.get_spaces())
    )
    learner.build()
    return learner


def assert_same(ours, theirs, tolerance=0.0):
    assert tree.flatten(ours)
    path = first_difference(ours, theirs, tolerance)
    assert path is None, [dict(tree.flatten_with_path(x)).get(path) for x in (ours, theirs)]
