"""The legacy models under fixtures/q_project, ported, and an env for those with masks."""

import atexit
import importlib.util
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlmodule_rnn import configure
from rlmodule_rnn.ported import BuiltInModel
from tests.support.cli import FIXTURES, migrate

HEADLESS = {"hiddens": [], "dueling": False}


class Shop(gymnasium.Env):
    """Pays what the chosen offer is worth to the buyer. The last observation allows nothing."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        action_mask=spaces.Box(0, 1, (3,)),
        needs=spaces.Box(-1, 1, (4,)),
        offers=spaces.Box(-1, 1, (3, 2)),
    )

    def __init__(self, config=None):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def _observe(self):
        random = self.np_random
        self.obs = {
            "action_mask": random.permutation(np.float32([1, 1, 0])) * (self.t < 6),
            "needs": random.uniform(-1, 1, 4).astype(np.float32),
            "offers": random.uniform(-1, 1, (3, 2)).astype(np.float32),
        }
        return self.obs

    def step(self, action):
        reward = float(self.obs["offers"][action] @ self.obs["needs"][:2])
        info = {"was_legal": bool(self.obs["action_mask"][action])}
        self.t += 1
        return self._observe(), reward, False, self.t == 6, info


@cache
def q_project():
    """With a config that uses each plain model under DQN."""
    scratch = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    folder = shutil.copytree(FIXTURES / "q_project", Path(scratch, "q_project"))
    result = migrate(folder)
    assert result.status == 0, result.json["findings"]
    sys.path.insert(0, str(folder))
    return folder


def q_port(name):
    q_project()
    return getattr(importlib.import_module("q_models"), name, BuiltInModel)


@cache
def q_legacy(name):
    spec = importlib.util.spec_from_file_location("old", FIXTURES / "q_project" / "q_models.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name, None)


def dqn_config(name, model=(), **training):
    spec = RLModuleSpec(q_port(name), model_config={"fcnet_hiddens": [8], **dict(model)})
    config = DQNConfig().environment(Shop, disable_env_checking=True).debugging(seed=0)
    return configure(config.training(**training).rl_module(rl_module_spec=spec))


def module_of(config):
    shop = {"default_policy": (Shop.observation_space, Shop.action_space)}
    return config.get_multi_rl_module_spec(spaces=shop).build()["default_policy"]
