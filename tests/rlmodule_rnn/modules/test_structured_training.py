"""Encoders, pointers, dependent parts, a critic's keys and an extra loss train together."""

import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Text
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec
from torch import nn

from rlmodule_rnn import Agent, configure, parts, recurrent_spec
from rlmodule_rnn.cores import CORES
from tests.support import off_policy
from tests.support.fast import MASKED
from tests.support.games import EVERYTHING, ONE_PART, Duel, PredictPlan, Skirmish
from tests.support.off_policy import POLICY
from tests.support.rl import (
    THREE,
    NoiseEnv,
    on_learners,
    small_config,
    train_and_check,
    weights_of,
    with_fast_learner,
)

pytestmark = pytest.mark.usefixtures("local_ray")
spec = partial(recurrent_spec, hidden_size=8, max_seq_len=5)


def skirmish(algorithm="PPO", lr=0.0, **options):
    return small_config(algorithm, spec(**EVERYTHING | options), lr=lr).environment(Skirmish)


def plays(agent, env, episodes=5):
    for seed in range(episodes):
        agent.reset()
        (obs, _), reward, is_over = env.reset(seed=seed), None, False
        while not is_over:
            obs, reward, *ends, _ = env.step(agent.act(obs, reward, explore=seed % 2 == 1))
            is_over = any(ends)


@pytest.mark.parametrize("core", CORES)
def test_every_core(core):
    is_other = core in ("lstm", "none")
    config = skirmish(core=core, vf_share_layers=is_other, prev_action=is_other)
    train_and_check(configure(with_fast_learner(config) if is_other else config, fast=is_other))


@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_the_other_algorithms(algorithm):
    train_and_check(configure(skirmish(algorithm, lr=1e-3, normalize_observations=True)))


def test_many_agents():
    config = skirmish(lr=1e-3).environment(Duel)
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs={"team": spec(**EVERYTHING)}))
    config.multi_agent(policies={"team"}, policy_mapping_fn=lambda *_, **__: "team")
    train_and_check(configure(config))


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC"])
@pytest.mark.slow
def test_from_training_to_a_checkpoint_an_agent_and_onnx(algorithm, tmp_path):
    env_config = {"one_part": algorithm != "PPO"}
    if algorithm == "PPO":
        config = skirmish(lr=1e-3, normalize_observations=True).learners(learner_class=None)
    else:
        own = {"critic_only": ["secret"]} if algorithm == "SAC" else {}
        config = off_policy.config_for(algorithm, **ONE_PART, **own)
    algo = configure(config.environment(Skirmish, env_config=env_config)).build_algo()

    def predictor(learner):
        return next(
            x for x in learner.module[POLICY].modules() if type(x) is PredictPlan
        ).weight.clone()

    (before,) = on_learners(algo, predictor)
    assert 0 < algo.train()["learners"][POLICY]["extra_loss"] < 10
    assert not torch.equal(before, on_learners(algo, predictor)[0])
    algo.save_to_path(tmp_path)
    restored = type(algo).from_checkpoint(tmp_path)
    np.testing.assert_array_equal(weights_of(restored), weights_of(algo))
    for each in (algo, restored):
        each.stop()
    agent = Agent.from_checkpoint(tmp_path)
    plays(agent, Skirmish(env_config))
    agent.export_onnx(tmp_path / "policy.onnx")  # It compares the graph with torch.


class Counting(gymnasium.Env):
    """It shows the number of the step, and pays ten times that."""

    observation_space, action_space = Box(0, 99, (1,)), THREE

    def __init__(self, config=None):
        self.length = 2

    def reset(self, *, seed=None, options=None):
        self.t, self.length = 1, self.length % 11 + 2
        return np.float32([self.t]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), 10.0 * (self.t - 1), self.t > self.length, False, {}


@pytest.mark.parametrize("algorithm", ["PPO", "fast PPO", "IMPALA", "DQN"])
def test_the_extra_loss_gets_real_steps_and_what_followed_them(algorithm):
    seen = []

    class Listening(nn.Module):
        def __init__(self, *args):
            super().__init__()

        def forward(self, features, steps):
            seen.append(
                torch.stack([steps["obs"][:, 0], steps["next_obs"][:, 0], steps["rewards"]])
            )
            return features.square().mean()

    if algorithm == "DQN":
        config = off_policy.config_for("DQN", extra_loss=Listening)
    else:
        config = small_config(algorithm.split()[-1], spec(extra_loss=Listening))
        config.learners(learner_class=None)
    algo = configure(config.environment(Counting), fast="fast" in algorithm).build_algo()
    while not seen:
        algo.train()
    algo.stop()
    now, following, rewards = torch.cat(seen, 1)
    assert now.min() == 1
    assert torch.equal(following, now + 1)
    assert torch.equal(rewards, 10 * now)


class Talking(Counting):
    observation_space = Dict(step=Counting.observation_space, mission=Text(20), side=Discrete(2))

    def reset(self, **kwargs):
        return {"step": super().reset()[0], "mission": "count", "side": 0}, {}

    def step(self, action):
        obs, *rest = super().step(action)
        return {"step": obs, "mission": "goon", "side": 1}, *rest


def test_text_is_dropped_and_an_agent_takes_the_envs_own_observation():
    config = small_config("PPO", spec(encoder={"mission": None})).environment(Talking)
    algo = configure(config.learners(learner_class=None)).build_algo()
    algo.train()
    agent = Agent(algo)
    algo.stop()
    plays(agent, Talking())


class Own(parts.Module):
    def setup(self):
        space = self.observation_space
        self.encoder = parts.ObservationEncoder(space["x"], [8])
        self.core = parts.GRU(self.encoder.size, 8)
        self.mask = parts.ActionMask(self.action_space, space["action_mask"])
        self.pi, self.vf = nn.Linear(8, self.num_outputs), nn.Linear(8, 1)

    def get_initial_state(self):
        return self.core.initial_state()

    def _forward(self, batch, **kwargs):
        obs = batch[Columns.OBS]
        features, state = self.core(self.encoder(obs["x"]), batch[Columns.STATE_IN])
        logits = self.mask(self.pi(features), obs["action_mask"])
        return {"action_dist_inputs": logits, "state_out": state, "embeddings": features}

    def compute_values(self, batch, embeddings=None):
        features = self._forward(batch)["embeddings"] if embeddings is None else embeddings
        return self.vf(features).squeeze(-1)


@pytest.mark.parametrize("algorithm", ["PPO", "APPO"])
def test_a_module_made_of_the_parts(algorithm):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        config = configure(small_config(algorithm, RLModuleSpec(Own), MASKED, lr=1e-3))
    train_and_check(config)


def test_an_agent_serves_a_module_made_of_the_parts(tmp_path):
    agent = Agent(RLModuleSpec(Own, MASKED, THREE).build())
    plays(agent, NoiseEnv({"spaces": (MASKED, THREE)}))
    assert isinstance(agent.decide(MASKED.sample()).value, float)
    agent.export_onnx(tmp_path / "policy.onnx")
