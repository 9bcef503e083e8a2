"""The matrix of cores, spaces and algorithms behind the support table, on real RLlib."""

import itertools
import runpy
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from custom_core import LeakyIntegrator
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from memory_tasks import CueAndMask
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rlmodule_rnn import configure, cores, recurrent_spec
from tests.support.rl import (
    BOX,
    batch_for,
    on_learners,
    small_config,
    train_and_check,
)

pytestmark = pytest.mark.usefixtures("local_ray")

ALGORITHMS = ["PPO", "APPO", "IMPALA"]
CORES = {name: name for name in cores.CORES} | {"custom": LeakyIntegrator}
OBSERVATIONS = {
    "Box": Box(-9, 9, (2, 1, 2, 2), np.float64),
    "scalar": Box(0, 1, ()),
    "image": Box(0, 255, (12, 12, 3), np.uint8),
    "Discrete": Discrete(3, start=-1),
    "MultiDiscrete": MultiDiscrete([[2, 3], [3, 2]]),
    "MultiBinary": MultiBinary([2, 2]),
    "nested": Dict(z=Tuple([Discrete(2, start=1), BOX]), a=Dict(b=MultiBinary(2))),
}
# name -> (action space, mask space)
ACTIONS = {
    "Discrete": (Discrete(4, start=2), Box(0, 1, (4,), bool)),
    "MultiDiscrete": (
        MultiDiscrete([2, 3], start=[1, -1]),
        Tuple([MultiBinary(2), MultiBinary(3)]),
    ),
    "MultiBinary": (MultiBinary(2), Box(0, 1, (4,))),
    "Box": (Box(-2, 3, (2, 2)), None),
    "Tuple": (Tuple([Discrete(3), Box(0, 1, (1,))]), Tuple([Box(0, 1, (3,), np.int64)])),
    "Dict": (
        Dict(z=Discrete(2), a=Dict(aim=Box(-1, 1, ()), pick=MultiDiscrete([2, 2]))),
        Dict(z=MultiBinary(2), a=Dict(pick=MultiBinary(4))),
    ),
}


def config_for(algorithm, core="lstm", obs="Box", actions="Discrete", lr=0.0, **options):
    obs_space, (action_space, mask_space) = OBSERVATIONS[obs], ACTIONS[actions]
    if mask_space is not None:
        obs_space = Dict(action_mask=mask_space, observation=obs_space)
    spec = recurrent_spec(**{"core": CORES[core], "hidden_size": 8, "max_seq_len": 5, **options})
    return small_config(algorithm, spec, obs_space, action_space, lr)


def matrix():
    """Every core with every algorithm and every action space; the observations take turns."""
    for i, (core, actions) in enumerate(itertools.product(CORES, ACTIONS)):
        yield (
            ALGORITHMS[(i + i // 6) % 3],
            core,
            list(OBSERVATIONS)[i % 7],
            actions,
            i // 3 % 2 == 1,
        )


def test_matrix_covers_what_the_docs_claim():
    cases, kinds = list(matrix()), (ALGORITHMS, CORES, OBSERVATIONS, ACTIONS)
    for one, other in ((0, 1), (0, 2), (0, 3), (1, 3)):
        pairs = {(case[one], case[other]) for case in cases}
        assert len(pairs) == len(kinds[one]) * len(kinds[other])


def with_learning_rates():
    """Weights move in half of the cases, which still have every core under every algorithm."""
    for i, case in enumerate(matrix()):
        moves = i // 3 % 2 == i // 6 % 2
        yield pytest.param(*case, 0.0, marks=[pytest.mark.slow] * moves)
        if moves:
            yield *case, 1e-3


@pytest.mark.parametrize(
    ("algorithm", "core", "obs", "actions", "shared", "lr"), list(with_learning_rates())
)
def test_matrix(algorithm, core, obs, actions, shared, lr):
    options = {
        "prev_action": True,
        "prev_reward": True,
        "num_layers": 1 if core == "custom" else 2,
        "vf_share_layers": shared,
    }
    train_and_check(configure(config_for(algorithm, core, obs, actions, lr, **options)), updates=2)


@pytest.mark.parametrize("actions", ACTIONS)
def test_without_configure_with_one_step_sequences_and_greedy(actions):
    config = config_for("PPO", actions=actions, max_seq_len=1)
    train_and_check(config, updates=2)
    runner = SingleAgentEnvRunner(config=config)
    assert sum(map(len, runner.sample(num_timesteps=30, explore=False))) >= 30


@pytest.mark.slow
def test_checkpoint_restores_in_a_fresh_process_and_keeps_the_filter(tmp_path):
    config = config_for("PPO", "attention", lr=1e-2, normalize_observations=True)
    algo = configure(config).build_algo()
    algo.train()
    (module,) = on_learners(algo, lambda learner: learner.module["default_policy"])
    batch = batch_for(module, 2, 3)
    torch.save((batch, module.forward_train(batch)), tmp_path / "expected")
    algo.save_to_path(tmp_path / "saved")
    statistics = algo.env_runner.get_state()["env_to_module_connector"]
    algo.stop()
    script = """
import torch
from ray.rllib.core.rl_module.rl_module import RLModule
import os
module = RLModule.from_checkpoint(os.path.abspath("saved/learner_group/learner/rl_module/default_policy"))
batch, expected = torch.load("expected")
torch.testing.assert_close(module.forward_train(batch), expected, rtol=0, atol=0)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    restored = Algorithm.from_checkpoint(str(tmp_path / "saved"))
    assert any("statistics" in state for state in statistics.values())
    np.testing.assert_equal(restored.env_runner.get_state()["env_to_module_connector"], statistics)
    assert restored.train()["training_iteration"] == 2
    restored.stop()


def returns(core, iterations):
    config = (
        PPOConfig()
        .environment(CueAndMask)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=16)
        .training(train_batch_size=512, minibatch_size=128, num_epochs=4, lr=5e-3, gamma=0.9)
        .rl_module(rl_module_spec=recurrent_spec(core=core, hidden_size=32, max_seq_len=5))
        .debugging(seed=0)
    )
    algo = configure(config).build_algo()
    try:
        for _ in range(iterations):
            yield algo.train()["env_runners"]["episode_return_mean"]
    finally:
        algo.stop()


@pytest.mark.parametrize("core", ["lstm", "gru", "mingru", "attention"])
def test_core_learns_a_task_that_needs_memory_and_the_mask(core):
    assert any(score > 0.9 for score in returns(core, 20))


def test_no_memory_stays_at_chance():
    assert 0.4 < np.mean(list(returns("none", 12))[4:]) < 0.6


class RawFeatures(gymnasium.Env):
    """10,000 positive features on a large scale, a twentieth of them constant and larger still."""

    observation_space = Box(0, np.inf, (10_000,))
    action_space = MultiDiscrete([20, 20, 20])

    def __init__(self, config=None):
        self.constants = np.random.default_rng(0).uniform(0, 1e4, 500)

    def observe(self):
        return np.concatenate([self.constants, self.np_random.uniform(0, 255, 9500)]).astype(
            np.float32
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), 1.0, self.t == 45, False, {}


@pytest.mark.parametrize("options", [{}, {"core": "lstm"}])
@pytest.mark.slow
def test_raw_features_do_not_saturate_the_core(options):
    config = PPOConfig().environment(RawFeatures).env_runners(num_env_runners=0).debugging(seed=0)
    config.training(train_batch_size=90, minibatch_size=45, num_epochs=10, vf_clip_param=1e4)
    algo = configure(config.rl_module(rl_module_spec=recurrent_spec(**options))).build_algo()
    for _ in range(3):
        algo.train()
    (episode,) = algo.env_runner.sample(num_episodes=1, explore=False)
    layout = algo.get_module().state_layout
    algo.stop()
    state = layout.unpack(episode.get_extra_model_outputs("state_out"))["actor"]
    assert (np.abs(state["h"]) > 0.99).mean() < 0.05
    assert np.abs(state.get("c", 0)).max() < 10
    assert len({tuple(action) for action in episode.get_actions()}) > 2


EXAMPLES = "multi_discrete tic_tac_toe custom_core connect_four minigrid_memory mappo knights entities own_module"


@pytest.mark.parametrize("script", EXAMPLES.split())
@pytest.mark.slow
def test_example_runs(script, monkeypatch, capsys):
    def build_small(config):
        return build(config.training(train_batch_size=256, minibatch_size=128, num_epochs=1))

    build = PPOConfig.build_algo
    monkeypatch.setattr(PPOConfig, "build_algo", build_small)
    monkeypatch.setattr(sys, "argv", [script, "1"])
    runpy.run_module(script, run_name="__main__")
    assert "iteration 1" in capsys.readouterr().out
