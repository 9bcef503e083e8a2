"""Each placement of the switches that turn flattening off, against the real old stack."""

import json

import pytest

from migrate.sandbox.checkpoints import read_checkpoint
from migrate.sandbox.settings import read_config_file
from rlmodule_rnn._old_stack.switches import IN_MODEL_ONLY, MODEL_SWITCHES
from tests.support import old_stack
from tests.support.cli import migrate, write
from tests.support.scripts import run_script

SCRIPT = """
import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Tuple
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from torch import nn

seen = set()


class Pair(gymnasium.Env):
    observation_space = Dict(a=Box(-1, 1, (2,)), b=Box(-1, 1, (2,)))
    action_space = Tuple([Box(-1, 1, (1,)), Box(-1, 1, (2,))])

    def __init__(self, config=None):
        pass

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


class Net(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.head = nn.Linear(2, num_outputs + 1)

    def forward(self, input_dict, state, seq_lens):
        obs, before = input_dict["obs"], input_dict["prev_actions"]
        told = self.model_config["_disable_preprocessor_api"]
        seen.add((type(self.obs_space), told, torch.is_tensor(obs), torch.is_tensor(before)))
        x = obs[:, 2:] if torch.is_tensor(obs) else obs["a"]
        x = x + (before[:, :2] if torch.is_tensor(before) else before[1])
        self._out = self.head(x.tanh())
        return self._out[:, 1:], state

    def value_function(self):
        return self._out[:, 0]


if __name__ == "__main__":
    config = (
        PPOConfig()
        .environment(Pair, disable_env_checking=True)
        .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        .env_runners(num_env_runners=0)
        .training(train_batch_size=8, minibatch_size=8, num_epochs=1)
        .training(model={"custom_model": Net, IN_MODEL})
        .experimental(AT_THE_TOP)
    )
    algo = config.build_algo()
    algo.train()
"""
BOTH = dict.fromkeys(MODEL_SWITCHES, True)
IN_MODEL_ALONE = dict.fromkeys(IN_MODEL_ONLY.values(), True)


def switches_in(model_config):
    return {key: value for key, value in model_config.items() if "_disable_" in key and value}


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize("is_at_the_top", [False, True])
def test_a_model_gets_what_it_got(project, tmp_path, is_at_the_top):
    top = ", ".join(f"{key}={is_at_the_top}" for key in BOTH)
    script = SCRIPT.replace("IN_MODEL", json.dumps(BOTH)[1:-1].replace("true", "True"))
    write(project, {"train.py": script.replace("AT_THE_TOP", top)})
    expected = BOTH if is_at_the_top else IN_MODEL_ALONE
    before = run_script()
    with old_stack.running(before["algo"]) as algo:
        algo.save(str(tmp_path / "old"))
    assert {kinds[1:] for kinds in before["seen"]} == {(True, *[not is_at_the_top] * 2)}
    (policy,) = read_checkpoint(tmp_path / "old").policies.values()
    assert switches_in(policy.model_config) == expected

    assert migrate(".").status == 0
    after = run_script()
    after["algo"].stop()
    assert after["seen"] == before["seen"]

    verdict = migrate("verify", ".").verdicts["Net"]
    assert verdict["status"] == "equivalent"
    assert switches_in(verdict["ran_with"]["model_config"]) == expected


def test_a_whole_config_in_a_file_tells_the_places_apart(tmp_path):
    for content, expected in [
        ({"model": BOTH}, IN_MODEL_ALONE),
        ({"model": BOTH} | BOTH, BOTH),
        (BOTH, BOTH),
    ]:
        write(tmp_path, {"config.json": json.dumps(content)})
        assert switches_in(read_config_file(tmp_path / "config.json")["model_config"]) == expected


def test_previous_boxes_reach_the_lstm_joined(project):
    model = "use_lstm = true, lstm_use_prev_action = true, lstm_cell_size = 4, fcnet_hiddens = [4]"
    settings = f"""
        [tool.migrate]
        observation-space = "Box(-1, 1, (2,))"
        action-space = "Tuple([Box(-1, 1, (1,)), Box(-1, 1, (2,))])"
        model-config = {{ {model}, _disable_action_flattening_in_model_only = true }}
    """
    write(project, {"pyproject.toml": settings, "empty.py": ""})
    verdict = migrate("verify", ".", "--class", "BuiltInModel").verdicts["BuiltInModel"]
    assert (verdict["status"], verdict["reasons"]) == ("equivalent", [])
