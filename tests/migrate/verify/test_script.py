"""`verify --script` on whole runs. The installed Ray's old stack stands in for the user's old one."""

import re
import sys

import psutil
import pytest

from tests.support.cli import MODEL, edit, migrate, run, snapshot, write

GAME = """
import numpy as np
from gymnasium import spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class Game(MultiAgentEnv):
    def __init__(self, config):
        super().__init__()
        self.agents = self.possible_agents = ["cat", "dog", "owl"]
        self.observation_spaces = dict.fromkeys(self.agents, spaces.Box(-1, 1, (config["size"],)))
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(3))

    def observe(self):
        return {agent: space.sample() for agent, space in self.observation_spaces.items()}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, actions):
        self.t += 1
        rewards = {agent: float(action == 1) for agent, action in actions.items()}
        return self.observe(), rewards, {"__all__": self.t == 9}, {"__all__": False}, {}
"""
TRAIN = """
import argparse
from pathlib import Path

import torch
from ray import tune
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.policy.policy import PolicySpec
from ray.rllib.policy.view_requirement import ViewRequirement
from torch import nn

from game import Game
from net import Net


class Whole(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.part = Net(obs_space, action_space, num_outputs, model_config, "part")

    def forward(self, input_dict, state, seq_lens):
        return self.part(input_dict, state, seq_lens)[0] * 2.0, state

    def value_function(self):
        return self.part.value_function()


class Log(DefaultCallbacks):
    def on_train_result(self, *, result, **kwargs):
        print(result["training_iteration"])


def main(args):
    class Frames(TorchModelV2, nn.Module):
        def __init__(self, obs_space, action_space, num_outputs, model_config, name):
            TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
            nn.Module.__init__(self)
            self.head = nn.Linear(3 * args.size, num_outputs + 1)
            self.view_requirements["frames"] = ViewRequirement("obs", shift="-2:0", space=obs_space)

        def forward(self, input_dict, state, seq_lens):
            self._out = self.head(input_dict["frames"].flatten(1))
            return self._out[:, 1:], state

        def value_function(self):
            return self._out[:, 0]

    Path("started.txt").write_text("yes")
    owners = {"cat": "whole", "dog": "frames", "owl": "plain"}
    config = (
        PPOConfig()
        .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        .environment(Game, env_config={"size": args.size})
        .env_runners(num_env_runners=0)
        .callbacks(Log)
        .training(train_batch_size=128, clip_param=0.25, gamma=tune.grid_search([0.9, 0.5]))
        .training(lr_schedule=[[0, 0.01], [1000, 0.001]], model={"fcnet_hiddens": [4]})
        .multi_agent(
            policies={
                "whole": PolicySpec(config={"model": {"custom_model": Whole}}),
                "frames": PolicySpec(config={"model": {"custom_model": Frames}}),
                "plain": PolicySpec(),
            },
            policy_mapping_fn=lambda agent, *args, **kwargs: owners[agent],
        )
    )
    tune.run("PPO", config=config.to_dict(), storage_path=str(Path("results").resolve()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, required=True)
    main(parser.parse_args())
"""
COMMAND = ("--script", "train.py --size 5", "--legacy-python", sys.executable)


@pytest.fixture
def migrated(project):
    write(project, {"game.py": GAME, "net.py": MODEL, "train.py": TRAIN})
    result = run(".")
    assert result.status == 0
    assert "Next: migrate verify . --script train.py\n" in result.out
    return project


def checks(result):
    return {check["name"]: check for check in result.json["run"]["checks"]}


@pytest.mark.slow
def test_a_faithful_run_passes_and_leaves_nothing(migrated):
    before = snapshot(migrated)
    result = migrate("verify", ".", *COMMAND)
    assert {name: one["status"] for name, one in checks(result).items()} == {
        "settings": "equivalent",
        "update": "equivalent",
        "trial": "passed",
    }, result.out
    names = ["Whole for whole", "main.Frames for frames", "BuiltInModel for plain", "Net"]
    assert {x: v["verdict"] for x, v in result.verdicts.items()} == dict.fromkeys(
        names, "equivalent"
    )
    ran_with = result.verdicts["main.Frames for frames"]["ran_with"]
    assert (ran_with["observation_space"], ran_with["real_episodes"]) == ("Box((5,))", True)
    assert result.status == 0
    assert snapshot(migrated) == before


def test_planted_faults_of_each_kind(migrated):
    script = migrated / "train.py"
    edit(script, "* 2.0", "* 2.1")
    edit(script, "clip_param=0.25", "clip_param=0.05, kl_target=0.5")
    edit(script, "[[0, 0.01], [1000, 0.001]]", "0.01")
    edit(script, '"dog": "frames", "owl": "plain"', '"dog": "plain", "owl": "frames"')
    edit(script, 'result["training_iteration"]', 'kwargs["algorithm"].get_policy().cur_lr')
    result = migrate("verify", ".", *COMMAND)
    found = checks(result)
    assert result.verdicts["Whole for whole"]["verdict"] == "different"
    assert sorted(found["settings"]["reasons"]) == [
        "clip_param: was 0.25, and is 0.05",
        "kl_target: was 0.01, and is 0.5",
        "lr: was [[0, 0.01], [1000, 0.001]], and is 0.01",
        'the policy of agent dog: was ["frames"], and is ["plain"]',
        'the policy of agent owl: was ["plain"], and is ["frames"]',
    ]
    assert found["update"]["status"] == "different"
    assert "plain: the policy loss was" in str(found["update"]["reasons"])
    assert "degrees away from the old one" in str(found["update"]["reasons"])
    error, place = found["trial"]["reasons"]
    assert error.startswith("while training: AttributeError")
    assert re.fullmatch(r"train\.py:\d+: print\(.*cur_lr\)", place)
    assert found["trial"]["notes"][0].startswith(f"Explained by {place.partition(' ')[0]} M514")
    assert result.status == 1


@pytest.mark.slow
def test_the_doctor_takes_the_script_from_the_table(migrated):
    write(migrated, {"pyproject.toml": '[tool.migrate]\nscript = "train.py --size 6"\n'})
    examined = migrate("doctor", ".").json["examined"]
    assert [one["status"] for one in examined] == ["healthy"] * 3
    assert all("spaces of the run: Box((6,))" in one["notes"][0] for one in examined)


STARTS_A_PROCESS = """\
import subprocess, sys
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(500)", {mark!r}], start_new_session=True)
"""


@pytest.mark.parametrize(
    ("code", "message"),
    [
        pytest.param(
            "print('done')", "it ends without building an algorithm", marks=pytest.mark.slow
        ),
        pytest.param("input('Go on?')", "it asks for input", marks=pytest.mark.slow),
        ("sys.exit('no data')", "it exits before it builds an algorithm: no data"),
        ("open({mark!r} + '/notes.txt', 'w')", "a check must leave your files alone"),
        pytest.param("while True: pass", "still running after 10 seconds", marks=pytest.mark.slow),
    ],
)
def test_a_script_that_never_gets_there(project, code, message):
    script = (STARTS_A_PROCESS + code).format(mark=str(project))
    write(project, {"net.py": MODEL, "train.py": script})
    run(".")
    before, limit = snapshot(project), 10 if "while" in code else 100
    result = migrate("verify", ".", "--script", "train.py", "--timeout", limit)
    assert message in checks(result)["script"]["reasons"][0]
    assert result.status == 1
    assert snapshot(project) == before
    left = [
        p for p in psutil.process_iter(["cmdline"]) if str(project) in (p.info["cmdline"] or ())
    ]
    assert psutil.wait_procs(left, timeout=1)[1] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--script", "gone.py"], "There is no gone.py"),
        (["--script", "./run.sh"], "takes a Python file"),
        (["--script", "net.py 'open"], "cannot be read"),
        (["--script", "net.py", "--env", "CartPole-v1"], "excludes --env"),
        (["--script", "net.py", "--class", "Net"], "excludes --class"),
    ],
)
def test_bad_commands(project, flags, message):
    write(project, {"net.py": MODEL})
    run(".")
    result = run("verify", ".", *flags)
    assert result.status == 2
    assert message in result.err
