"""What test_no_old_stack.py runs, in a migrated copy of the example project."""

import loopback  # noqa: F401

# isort: split
import importlib
import json
import pkgutil
import runpy
import sys

import ray
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

import rlmodule_rnn
from rlmodule_rnn import Agent, configure, recurrent_q_spec, recurrent_spec, resume
from tests.support.cli import migrate


def trained(config, spec, checkpoint=None):
    config.environment(importlib.import_module("envs").Echo).rl_module(rl_module_spec=spec)
    config.env_runners(num_env_runners=0).training(train_batch_size_per_learner=32)
    config.reporting(min_sample_timesteps_per_iteration=32)
    algo = resume(config, checkpoint) if checkpoint else configure(config).build_algo()
    result = algo.train()
    Agent(algo).act(0)
    algo.stop()
    return result["learners"]["default_policy"]["total_loss"]


def main():
    sys.path.insert(0, ".")
    found = {"is_gone": not hasattr(PPOConfig(), "model")}
    for module in pkgutil.walk_packages(
        rlmodule_rnn.__path__, "rlmodule_rnn.", importlib.import_module
    ):
        importlib.import_module(module.name)
    for name, arguments in {
        "checkpoint": ["checkpoint", "converted", "--module", "models.scout:Scout"],
        "doctor": ["models/scout.py"],
        "verify": [".", "--class", "Scout"],
    }.items():
        found[name] = migrate(name, *arguments).json

    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100_000_000)
    model_config = {"custom_model_config": {"width": 32}}
    port = RLModuleSpec(importlib.import_module("models.scout").Scout, model_config=model_config)
    found["losses"] = [
        trained(PPOConfig().training(minibatch_size=32, num_epochs=1), spec, checkpoint)
        for spec, checkpoint in [(port, "converted"), (recurrent_spec(hidden_size=4), None)]
    ]
    replaying = DQNConfig().training(num_steps_sampled_before_learning_starts=8)
    found["losses"].append(trained(replaying, recurrent_q_spec(hidden_size=4, max_seq_len=4)))
    for script in ("play.py", "train.py"):
        runpy.run_path(script, run_name="__main__")
    print(json.dumps(found, default=float))


if __name__ == "__main__":
    main()
