"""Where `verify`, `doctor` and `checkpoint` get an env or spaces from, and what they run."""

import builtins
import importlib
import sys
from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from migrate.checkpoint.job import _in_short
from migrate.sandbox.child.job import Job
from migrate.sandbox.child.loader import Loader
from rlmodule_rnn import Agent
from rlmodule_rnn.ported import BuiltInModel
from rlmodule_rnn.ported.filter import filtered_space
from tests.support import old_checkpoints
from tests.support.cli import MODEL, migrate, write

TRAIN = """
import gymnasium
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune.registry import register_env

from net import Net

NAME = "pole"


def main():
    from gymnasium.wrappers import TimeLimit

    open("ran", "w").close()
    limit = 3
    register_env(NAME, lambda config: TimeLimit(gymnasium.make(config["id"]), limit))
    config = PPOConfig().environment(NAME, env_config={"id": "CartPole-v1"})
    config.training(model={"custom_model": Net}).build().train()


if __name__ == "__main__":
    register_env("plain", lambda config: gymnasium.make("CartPole-v1"))
    main()
"""
FAILS = """
from rlmodule_rnn.ported import BuiltInModel, TorchMultiCategorical


class Sampled(TorchMultiCategorical):
    def __init__(self, inputs, model):
        super().__init__(inputs, model, [2, 3])

    def deterministic_sample(self):
        raise NotImplementedError


class NeverGreedy(BuiltInModel):
    def setup(self):
        self.model_config["custom_action_dist"] = Sampled
        super().setup()


class Fails(BuiltInModel):
    def forward(self, input_dict, state, seq_lens):
        return self.missing_layer(input_dict["obs"]), state


class Nan(BuiltInModel):
    def forward(self, input_dict, state, seq_lens):
        logits, state = super().forward(input_dict, state, seq_lens)
        return logits * float("nan"), state
"""
OLD_STACK = tuple(
    f"ray.rllib.{name}"
    for name in ("models", "evaluation", "execution", "policy.torch", "policy.rnn_sequencing")
)


def test_env_by_its_registered_name(project):
    write(project, {"net.py": MODEL, "train.py": TRAIN})
    assert migrate(".").status == 0
    ran_with = migrate("verify", ".", "--env", "pole").verdicts["Net"]["ran_with"]
    assert (ran_with["real_episodes"], ran_with["steps"]) == (True, 9)
    assert "spaces of plain: Box((4,))" in migrate("doctor", ".", "--env", "plain").out
    assert not (project / "ran").exists()


def test_spaces_of_a_new_checkpoint(project):
    write(project, {"net.py": MODEL.replace('["obs"]', '["obs_flat"]')})
    assert migrate(".").status == 0
    seen = filtered_space(spaces.Dict(x=spaces.Box(-1, 1, (7,))))
    module = RLModuleSpec(BuiltInModel, seen, spaces.Discrete(3), model_config={}).build()
    module.save_to_path(project / "run" / "learner_group" / "learner" / "rl_module" / "main")
    verdict = migrate("verify", ".", "--checkpoint", "run").verdicts["Net"]
    assert "Ran with the spaces of the checkpoint's 'main'." in verdict["notes"]
    assert verdict["ran_with"]["observation_space"] == "Dict(x: Box((7,)))"
    assert "MeanStdFilter" in str(verdict["notes"])


def test_the_doctor_examines_an_rlmodule_without_the_old_stack(project):
    real_import = builtins.__import__

    def refusing(name, scope=None, *args, **kwargs):
        is_ours = (scope or {}).get("__name__", "").startswith(("migrate", "rlmodule_rnn"))
        if is_ours and name.startswith(OLD_STACK):
            raise ModuleNotFoundError(name)
        return real_import(name, scope, *args, **kwargs)

    settings = {"env": "CartPole-v1", "model_config": {"fcnet_hiddens": [4]}}
    job = Job("", module="rlmodule_rnn.ported", qualname="BuiltInModel", settings=settings)
    with mock.patch.dict(sys.modules), mock.patch.object(builtins, "__import__", refusing):
        for name in [name for name in sys.modules if name.partition(".")[0] == "migrate"]:
            del sys.modules[name]
        with mock.patch("gc.freeze"):
            importlib.import_module("migrate.sandbox.preload")
        result = importlib.import_module("migrate.doctor.job").run(job, Loader({}), ".")
    assert result["findings"] == []


@pytest.mark.parametrize(
    ("name", "cause"), [("Fails", "'missing_layer' (fails.py:21)"), ("Nan", "its outputs are NaN")]
)
def test_a_module_that_cannot_act_is_not_converted(project, name, cause):
    write(project, {"fails.py": FAILS})
    old = old_checkpoints.old("2.9.3", "filter")
    result = migrate("checkpoint", old, "new", "--module", f"fails:{name}")
    assert result.status == 2
    assert "fails at its first step" in result.err
    assert cause in result.err
    assert [path.name for path in project.iterdir()] == ["fails.py"]


def test_a_module_without_a_greedy_action_is_converted(project):
    write(project, {"sampled.py": FAILS})
    old = old_checkpoints.old("2.9.3", "filter")
    assert migrate("checkpoint", old, "new", "--module", "sampled:NeverGreedy").status == 0
    with mock.patch.object(sys, "path", [str(project), *sys.path]):
        agent = Agent.from_checkpoint(project / "new")
    with pytest.raises(NotImplementedError):
        agent.act({"far": np.float32([950, 950]), "kind": 1})


def test_large_spaces_are_cut_short():
    many = spaces.Dict({f"unit_{i}": spaces.Discrete(2) for i in range(100)})
    assert _in_short(many).endswith("... 100 parts)")
    assert _in_short(spaces.MultiDiscrete([3] * 500)).endswith("... shape (500,))")
    assert max(len(_in_short(many)), len(_in_short(spaces.MultiDiscrete([3] * 500)))) <= 80
