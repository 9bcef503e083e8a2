"""`Agent` does what RLlib's env runners do, and says what is wrong with its input."""

import copy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.rllib.connectors.env_to_module import (
    FlattenObservations,
    MeanStdFilter,
    PrevActionsPrevRewards,
)
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner

from rlmodule_rnn import Agent, configure, recurrent_spec
from tests.support.rl import (
    BOX,
    THREE,
    ManyAgents,
    NoiseEnv,
    built,
    many_agents_config,
    ported_spec,
    small_config,
)

FAR = Box(900, 1000, (2,))
MASKED = Dict(action_mask=MultiBinary(3), far=FAR, kind=Discrete(4, start=-1))
STEERING = Box(np.float32([-3, 0]), np.float32([5, 0.1]))
REMEMBERS = {"hidden_size": 8, "prev_action": True, "prev_reward": True}
#: Each call of the envs below, as (what the env returned, the action that it then got).
LOG = []


class Logged:
    def reset(self, **kwargs):
        obs, info = super().reset(**kwargs)
        self.log = [[copy.deepcopy(obs), None]]
        LOG.append(self.log)
        return obs, info

    def step(self, action):
        self.log[-1].append(copy.deepcopy(action))
        result = super().step(action)
        self.log.append(list(copy.deepcopy(result[:2])))
        return result


class LoggedEnv(Logged, NoiseEnv):
    def check(self, action):
        if not isinstance(self.action_space, Box):  # Unless normalised, they may leave it.
            super().check(action)


class LoggedGame(Logged, ManyAgents):
    pass


def trained(config, folder):
    """Saves a checkpoint, and returns the env runner's greedy steps, episode by episode."""
    config.environment(LoggedGame if config.is_multi_agent else LoggedEnv)
    algo = configure(config.training(lr=0.01)).build_algo()
    try:
        algo.train()
        algo.save_to_path(folder)
        LOG.clear()
        algo.env_runner.sample(num_episodes=6, explore=False)
    finally:
        algo.stop()
    return [[step for step in log if len(step) == 3] for log in LOG]


def assert_same_actions(agent, episodes, method="act"):
    taken = []
    for episode in episodes:
        agent.reset()
        for obs, reward, expected in episode:
            action = getattr(agent, method)(obs, reward)
            taken.append(str(action))
            for ours, theirs in zip(tree.flatten(action), tree.flatten(expected), strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert len(taken) > 20
    assert len(set(taken)) > 1


def stacking(config):
    config.learners(learner_connector=lambda *_: FrameStackingLearner(num_frames=3))
    return config.env_runners(
        env_to_module_connector=lambda *_: FrameStackingEnvToModule(num_frames=3)
    )


CONFIGS = {
    "filter, masks and previous steps": lambda: small_config(
        "PPO",
        recurrent_spec(normalize_observations=True, **REMEMBERS),
        MASKED,
        Dict(pick=THREE, steer=STEERING),
    ),
    "clipped actions and rewards, no state": lambda: small_config(
        "PPO", recurrent_spec(core="none", **REMEMBERS), BOX, STEERING
    ).environment(normalize_actions=False, clip_actions=True, clip_rewards=0.5),
    "port with the old filter": lambda: small_config(
        "PPO", ported_spec("recurrent.Tutorial"), Dict(far=FAR, kind=THREE), STEERING
    ).env_runners(observation_filter="MeanStdFilter"),
    "port that reads earlier observations": lambda: small_config(
        "PPO", ported_spec("views.Stacker")
    ),
    "port that reads earlier actions": lambda: small_config(
        "PPO", ported_spec("views.Recaller"), BOX, Tuple([THREE, STEERING])
    ),
    "a connector that fills the batch": lambda: stacking(
        small_config("PPO", recurrent_spec(hidden_size=8), Box(-1, 1, (2, 2, 1)), STEERING)
    ),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_greedy_actions_are_the_env_runners(name, local_ray, tmp_path):
    episodes = trained(CONFIGS[name](), tmp_path)
    assert_same_actions(Agent.from_checkpoint(tmp_path), episodes)


def test_rllibs_own_connectors_run_and_ask_for_their_reward(local_ray, tmp_path):
    def connectors(env, spaces, device):
        history = PrevActionsPrevRewards(n_prev_actions=1, n_prev_rewards=2)
        return [history, FlattenObservations(), MeanStdFilter()]

    config = small_config("PPO", recurrent_spec(hidden_size=8), FAR)
    algo = configure(
        config.environment(LoggedEnv).env_runners(env_to_module_connector=connectors)
    ).build_algo()
    algo.train()
    agent = Agent.from_checkpoint(algo.save(str(tmp_path)))
    algo.env_runner._env_to_module[MeanStdFilter][0]._update_stats = False
    LOG.clear()
    algo.env_runner.sample(num_episodes=8, explore=False)
    algo.stop()
    assert_same_actions(agent, [[step for step in log if len(step) == 3] for log in LOG])
    agent.reset()
    agent.act(FAR.sample())
    with pytest.raises(ValueError, match="connectors reads rewards"):
        agent.act(FAR.sample())


@pytest.fixture(scope="module")
def game(local_ray, tmp_path_factory):
    """Three agents in uneven turns, with two policies."""
    specs = [
        recurrent_spec(core=c, normalize_observations=True, **REMEMBERS)
        for c in ("lstm", "attention")
    ]
    config = many_agents_config("PPO", specs, "random", MASKED, Tuple([THREE, STEERING]))
    folder = tmp_path_factory.mktemp("game")
    return folder, trained(config, folder)


def test_turn_based_game(game):
    folder, episodes = game
    assert_same_actions(Agent.from_checkpoint(folder), episodes, "act_all")


def test_module_inside_an_algorithm_checkpoint_keeps_its_filter(game, tmp_path):
    folder, episodes = game
    inner = folder / "learner_group/learner/rl_module/policy0"
    obs, _, expected = next(s for s in episodes[0] if "a" in s[0])
    np.testing.assert_allclose(
        Agent.from_checkpoint(inner).act(obs["a"])[1], expected["a"][1], atol=1e-5
    )
    with pytest.raises(ValueError, match="does not hold the filter's statistics"):
        Agent.from_checkpoint(shutil.copytree(inner, tmp_path / "alone"))


def test_choosing_a_policy(game):
    folder, obs = game[0], MASKED.sample()
    by_config = Agent.from_checkpoint(folder)
    first, second = (by_config.act(obs, agent_id=name)[1] for name in "ab")
    assert not np.allclose(first, second)
    for policy in ("policy1", {"a": "policy1"}, lambda agent_id: "policy1"):
        agent = Agent.from_checkpoint(folder, policy=policy)
        np.testing.assert_array_equal(agent.act(obs, agent_id="a")[1], second)
    with pytest.raises(ValueError, match=r"which of the policies \['policy0', 'policy1'\]"):
        by_config.act(obs)
    with pytest.raises(ValueError, match="no policy 'other'"):
        Agent.from_checkpoint(folder, policy="other")


def test_needs_neither_ray_running_nor_the_envs_code(game):
    script = f"""
import ray, rlmodule_rnn
agent = rlmodule_rnn.Agent.from_checkpoint({game[0].name!r})
print(agent.act(dict(action_mask=[0, 0, 1], far=[950, 950], kind=0), agent_id="b")[0], ray.is_initialized())
"""
    result = subprocess.check_output([sys.executable, "-E", "-c", script], cwd=game[0].parent)
    assert result.split() == [b"2", b"False"]


def test_rewards_of_a_waiting_agent_add_up():
    module, obs = built(BOX, STEERING, **REMEMBERS), BOX.sample()
    together, alone = Agent(module), Agent(module)
    together.act_all({"a": obs}, {"a": 9.0})
    together.act_all({"b": obs}, {"a": 1.0})
    alone.act(obs)
    np.testing.assert_array_equal(
        together.act_all({"a": obs}, {"a": 0.5})["a"], alone.act(obs, 1.5)
    )


@settings(max_examples=10)
@given(
    st.lists(st.lists(st.booleans(), min_size=3, max_size=3), min_size=2, max_size=8), st.booleans()
)
def test_rows_of_a_batch_are_separate_episodes(restarts, as_list):
    module = built(MASKED, Tuple([THREE, STEERING]), core="lstm", **REMEMBERS)
    batched, single = Agent(module), Agent(module)
    for t, flags in enumerate(restarts):
        rows, rewards = [MASKED.sample() for _ in flags], np.arange(3.0) - t
        batched.reset(rows=np.flatnonzero(flags) if as_list else np.array(flags))
        stacked = tree.map_structure(lambda *x: np.stack(x), *rows)
        picks, steering = batched.act_batch(rows if as_list else stacked, rewards)
        for i, flag in enumerate(flags):
            if flag:
                single.reset(i)
            pick, steer = single.act(rows[i], rewards[i], agent_id=i)
            assert pick == picks[i]
            np.testing.assert_allclose(steer, steering[i], atol=1e-5)


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, start=5),
        MultiDiscrete([[2, 3], [4, 2]], np.int32),
        MultiBinary(3),
        Box(2, 3, (), np.float64),
        Dict(a=Tuple([THREE, Box(-2, 7, (2, 2))]), b=MultiBinary(2)),
    ],
    ids=str,
)
def test_actions_are_in_the_envs_space(space):
    agent = Agent(built(BOX, space, prev_action=True))
    actions = [agent.act(BOX.sample(), explore=True) for _ in range(20)]
    assert all(map(space.contains, actions))
    assert len(set(map(str, actions))) > 1
    agent.reset()
    batch = agent.act_batch(batch_space(BOX, 4).sample())
    shapes = [tree.map_structure(np.shape, x) for x in (batch, batch_space(space, 4).sample())]
    assert shapes[0] == shapes[1]


def test_exploring_keeps_to_the_mask():
    agent = Agent(built(MASKED))
    obs = MASKED.sample() | {"action_mask": [1, 0, 1]}
    assert {agent.act(obs, explore=True) for _ in range(100)} == {0, 2}


GOOD = {"action_mask": [1, 1, 0], "far": [950.0, 950.0], "kind": 0}


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        (GOOD | {"far": [1.0]}, r"obs\['far'\] has the shape \(1,\), but the policy takes \(2,\)"),
        (GOOD | {"far": [[1.0, 2.0]]}, "use `act_batch`"),
        (GOOD | {"far": [1.0, np.nan]}, r"obs\['far'\] holds NaN"),
        (GOOD | {"far": [[1.0], 2.0]}, r"obs\['far'\] is a list of 2"),
        (GOOD | {"far": None}, r"obs\['far'\] is of type NoneType"),
        (GOOD | {"kind": 3}, r"obs\['kind'\] holds 3"),
        (GOOD | {"kind": 0.5}, r"obs\['kind'\] holds 0.5"),
        (GOOD | {"action_mask": [1, 2, 0]}, r"obs\['action_mask'\] holds 2"),
        (GOOD | {"more": 1}, r"obs has the extra keys \['more'\]"),
        ({"far": GOOD["far"]}, r"obs lacks \['action_mask', 'kind'\]"),
        ((GOOD, {}), r"returns `\(obs, info\)`"),
        (np.zeros(9), "obs is of type ndarray, but the policy takes a dict"),
    ],
)
def test_misfit_is_named_and_changes_nothing(obs, message):
    module = built(MASKED, Tuple([THREE, STEERING]))
    agent, undisturbed = Agent(module), Agent(module)
    with pytest.raises(ValueError, match=message):
        agent.act(obs)
    np.testing.assert_equal(agent.act(GOOD), undisturbed.act(GOOD))


def test_other_mistakes(tmp_path):
    module = built(**REMEMBERS)
    agent = Agent(module)
    agent.act(BOX.sample())
    with pytest.raises(ValueError, match="reads the previous reward"):
        agent.act(BOX.sample())
    with pytest.raises(ValueError, match="before changing the size"):
        agent.act_batch([BOX.sample()] * 2, [0, 0])
    with pytest.raises(ValueError, match="indices below 1"):
        agent.reset(rows=[4])
    with pytest.raises(TypeError, match=r"Agent\.from_checkpoint"):
        Agent(str(tmp_path))
    with pytest.raises(FileNotFoundError, match="does not exist"):
        Agent.from_checkpoint(tmp_path / "nothing")
    (tmp_path / "checkpoint_000003").mkdir()
    with pytest.raises(ValueError, match="such as checkpoint_000003"):
        Agent.from_checkpoint(tmp_path)
    module.save_to_path(tmp_path)
    (tmp_path / "module_state.pkl").write_bytes(b"")
    with pytest.raises(ValueError, match="Copy the whole checkpoint"):
        Agent.from_checkpoint(tmp_path)
    torch.nn.init.constant_(next(module.parameters()), np.nan)
    agent.act(BOX.sample(), 0.0)  # It has weights of its own.
    with pytest.raises(ValueError, match="training diverged"):
        Agent(module)
