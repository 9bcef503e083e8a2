"""Settings are compared by their meaning, and Tune's first trial is the same on both sides."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

from migrate.sandbox.child.first_trial import _first_variant
from migrate.verify.script.describing import plain
from migrate.verify.script.settings import compare_runs


def differences(old, config):
    name = type(config).__name__.removesuffix("Config")
    then = {"algorithms": [f"{name}Trainer"], "values": {"p": old}, "trained": ["p"], "mapping": {}}
    policy = {"is_scripted": False, "is_trained": True, "is_port": False}
    now = {"algorithm": name, "policies": {"p": policy | {"values": plain(vars(config))}}}
    return compare_runs(then, now | {"mapping": {}})[0]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"sgd_minibatch_size": 32, "lambda": 0.9}, {"minibatch_size": 32, "lambda_": 0.9}, []),
        ({"num_sgd_iter": 3, "num_epochs": 30}, {}, ["num_epochs: was 3, and is 30"]),
        ({"lr": 1.0, "lr_schedule": [[0, 0.1], [9, 0.1]]}, {"lr": 0.1}, []),
        ({"sgd_minibatch_size": -1, "minibatch_size": 128}, {}, []),
        (
            {"grad_clip": 1},
            {"grad_clip": 1, "grad_clip_by": "value"},
            ['grad_clip_by: was "global_norm", and is "value"'],
        ),
    ],
)
def test_ppo(old, new, expected):
    assert differences(old, PPOConfig().training(**new)) == expected


def test_exploration_and_replay_under_their_old_names():
    exploration = {"initial_epsilon": 1.0, "final_epsilon": 0.05, "epsilon_timesteps": 10000}
    old = {"exploration_config": exploration, "prioritized_replay": True, "buffer_size": 50000}
    assert differences(old, DQNConfig()) == []
    (found,) = differences(old | {"prioritized_replay": False}, DQNConfig())
    assert found == "prioritized replay: was false, and is true"
    (found,) = differences(old, DQNConfig().training(epsilon=[[0, 1.0], [5000, 0.05]]))
    assert found.startswith("epsilon: was")


@given(st.integers(1, 99), st.floats(0.1, 1), st.floats(2, 3))
def test_a_point_on_a_schedule_changes_nothing_and_one_off_it_does(step, first, last):
    old = {"lr": 1.0, "lr_schedule": [[0, first], [100, last]]}
    for offset, count in ((0, 0), (0.01, 1)):
        middle = [step, first + (last - first) * step / 100 + offset]
        config = PPOConfig().training(lr=[[0, first], middle, [100, last]])
        assert len(differences(old, config)) == count


def test_the_first_trial():
    space = {
        "batch": tune.sample_from(lambda spec: spec.config.model["width"] * 2),
        "model": {"width": tune.sample_from(lambda spec: spec.config.depth + 1)},
        "depth": tune.grid_search([3, 4]),
        "layers": [tune.choice([8, 16]), 1],
        "lr": tune.loguniform(1e-4, 1e-2),
    }
    expected = {"batch": 8, "model": {"width": 4}, "depth": 3, "layers": [8, 1], "lr": 1e-4}
    assert _first_variant(space) == expected
