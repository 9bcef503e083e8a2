"""`verify`, `doctor` and checkpoints, for models that DQN gave heads."""

import runpy
import shutil

import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

from migrate.checkpoint import job
from migrate.sandbox.checkpoints import read_checkpoint
from migrate.sandbox.settings import load_settings
from migrate.testing import assert_matches_recording
from rlmodule_rnn import resume
from rlmodule_rnn.ported import q_heads
from tests.migrate.checkpoint.test_checkpoint import assert_plays_as_recorded
from tests.support.cli import MODEL, edit, migrate, run, write
from tests.support.old_checkpoints import expected, old
from tests.support.q_learning import HEADLESS, q_port, q_project
from tests.support.rl import NoiseEnv, on_learners

SHOP = "tests.support.q_learning:Shop"
CASES = ["built_in", "shopper", "tower", "atoms", "simple"]
CHECKPOINTS = [("2.9.3-dqn", case) for case in CASES]
CHECKPOINTS += [("1.13.0-dqn", case) for case in (*CASES, "r2d2", "diary")]


@pytest.fixture(scope="module")
def verified(tmp_path_factory):
    """The verdicts, and the folder of the tests that were written."""
    tests = tmp_path_factory.mktemp("emitted")
    classes = ("--class", "Shopper", "--class", "Picky", "--class", "Diary")
    result = migrate("verify", q_project(), *classes, "--emit-tests", tests)
    assert result.status == 0, result.json["verified"]
    return result.verdicts, tests


def test_heads_are_those_of_the_config_or_else_those_that_the_base_allows(verified):
    heads = {name: v["ran_with"]["model_config"]["q_heads"] for name, v in verified[0].items()}
    assert heads == {"Shopper": HEADLESS, "Picky": {}, "Diary": {"hiddens": [5]}}


def test_emitted_tests_pass(verified):
    files = sorted(verified[1].glob("test_*.py"))
    assert len(files) == 3
    for file in files:
        (test,) = (f for name, f in runpy.run_path(file).items() if name.startswith("test_"))
        test()


def stale_target(self):
    self._target_network = (type(self)(**self.get_ctor_args_and_kwargs()[1]),)


@pytest.mark.parametrize(
    ("name", "owner", "member", "fault", "words"),
    [
        ("Diary", q_heads, "_dueling", lambda _, v, a: v + a, "Q values in rollouts"),
        ("Diary", q_heads, "_dueling", lambda _, v, a: v + a - a.mean(), "Q values"),
        (
            "Diary",
            q_heads,
            "_dueling",
            lambda _, v, a: v.detach() + a - a.mean(1, keepdim=True),
            "gradients",
        ),
        ("Picky", None, "get_state_value", lambda self, x: self.value_module(x), "Q values"),
        ("Picky", None, "make_target_networks", stale_target, "target network"),
    ],
)
def test_planted_fault_is_caught(verified, monkeypatch, name, owner, member, fault, words):
    monkeypatch.setattr(owner or q_port(name), member, fault)
    if member == "make_target_networks":
        monkeypatch.setattr(q_port(name), "load_state_dict", torch.nn.Module.load_state_dict)
    with pytest.raises(AssertionError, match=words):
        assert_matches_recording(q_port(name), verified[1] / f"q_models_{name.lower()}.npz")


def test_class_that_two_algorithms_use_is_checked_under_both(project):
    script = "from net import Net\nfrom ray import tune\n"
    script += "import argparse\nparser = argparse.ArgumentParser()\n"
    script += "parser.add_argument('--run', default='PPO')\nrun = parser.parse_args().run\n"
    script += "own = {'hiddens': [3], 'dueling': False} if run == 'DQN' else {}\n"
    script += "tune.run(run, config={'model': {'custom_model': Net}, **own})\n"
    write(project, {"net.py": MODEL, "train.py": script})
    assert migrate(project).status == 0
    edit(project / "net.py", "[:, 0]", "[:, 1]")
    verdicts = migrate("verify", project).verdicts
    statuses = {name: verdict["status"] for name, verdict in verdicts.items()}
    assert statuses == {"Net": "different", "Net under DQN": "equivalent"}


@pytest.mark.parametrize(
    ("text", "found", "heads"),
    [
        ("{hiddens: [], dueling: false}", None, HEADLESS),
        ("{a: {run: R2D2, config: {noisy: true}}}", None, {"noisy": True}),
        ("{model: {}, double_q: true}", None, {}),
        ("{hiddens: [3]}", None, None),
        ("{dim: 3}", HEADLESS, HEADLESS),
        ("{run: PPO, model: {}}", HEADLESS, None),
    ],
)
def test_model_config_file_tells_whether_it_is_dqns(tmp_path, text, found, heads):
    write(tmp_path, {"config.yaml": text})
    settings = load_settings(tmp_path, "CartPole-v1", tmp_path / "config.yaml", None)
    own = settings.for_class("Net", {"model_config": {"q_heads": found}})
    assert own["model_config"].get("q_heads") == heads


def test_doctor_finds_nothing_before_or_after(tmp_path):
    before = shutil.copytree(q_project(), tmp_path / "before")
    assert run("undo", before).status == 0
    for folder, name in ((before, "Diary"), (q_project(), "Diary"), (q_project(), "Shopper")):
        result = migrate("doctor", folder, "--class", name)
        assert (result.status, result.json["examined"][0]["status"]) == (0, "healthy"), result.json


def converted(version, case, folder):
    (policy,) = read_checkpoint(old(version, case)).policies.values()
    result = job.convert(policy, q_port(case.title()), policy.spaces, folder / "default_policy")
    assert (result["problems"], result["optimizer"]) == ([], True)
    assert any("rescaled" in note for note in result["notes"]) == (case in ("r2d2", "diary"))
    assert "q_heads" in policy.model_config
    return policy


@pytest.mark.filterwarnings("ignore:Under DQN, Tower")
@pytest.mark.parametrize(("version", "case"), CHECKPOINTS)
def test_q_values_and_actions_are_those_of_the_old_ray(version, case, tmp_path, monkeypatch):
    converted(version, case, tmp_path)
    assert_plays_as_recorded(tmp_path, expected(version, case), monkeypatch)


def test_verify_takes_the_heads_from_a_checkpoint():
    checkpoint = old("2.9.3-dqn", "tower")
    result = migrate("verify", q_project(), "--class", "Tower", "--checkpoint", checkpoint)
    assert result.status == 0, result.json
    assert result.verdicts["Tower"]["ran_with"]["model_config"]["q_heads"]["hiddens"] == [5, 4]


@pytest.mark.usefixtures("local_ray")
def test_training_resumes_with_the_heads_the_target_and_a_refilled_buffer(tmp_path):
    policy = converted("1.13.0-dqn", "r2d2", tmp_path)
    env_config = {"spaces": (spaces.Box(-1, 1, (4,)), spaces.Discrete(3))}
    with pytest.raises(ValueError, match="Pass a DQNConfig"):
        resume(PPOConfig().environment(NoiseEnv, env_config=env_config), tmp_path)
    config = DQNConfig().environment(NoiseEnv, env_config=env_config)
    config.training(num_steps_sampled_before_learning_starts=30, train_batch_size=4)
    config.env_runners(rollout_fragment_length=20).reporting(min_sample_timesteps_per_iteration=20)
    algo = resume(config, tmp_path)

    def target_weights(learner):
        ((_, target),) = learner.module["default_policy"].get_target_network_pairs()
        return target.get_state()

    np.testing.assert_equal(on_learners(algo, target_weights)[0], policy.weights)
    learned = ["default_policy" in algo.train().get("learners", {}) for _ in range(2)]
    assert learned == [False, True]
    algo.stop()
