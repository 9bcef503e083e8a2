"""The reference's rows, held to the codemod's tables and to the real RLlib."""

import pkgutil
import re
from collections import defaultdict

import generate
import numpy as np
import pytest
import torch
from generator import samples
from gymnasium import spaces
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.models.preprocessors import get_preprocessor
from recipes.central_critic import Signs
from torch import nn

from migrate.scripts.checks import api
from migrate.source import moves
from rlmodule_rnn import Agent, configure, recurrent_spec
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.results import new_result_key
from tests.support.docs import PAGES, code_in, table, tiny
from tests.support.rl import THREE, NoiseEnv


@pytest.mark.parametrize("page", PAGES)
def test_generated_parts_are_fresh(page):
    assert generate.refreshed(PAGES[page]) == PAGES[page], "Run `python docs/generate.py`."


@pytest.mark.parametrize(
    ("rules", "names"),
    [
        (known.TABLE["results"], samples.RESULTS),
        (moves._RAY_MOVES, [f"ray.{name}" for name in samples.IMPORTS]),
    ],
    ids=["results", "imports"],
)
def test_each_regular_expression_has_a_row(rules, names):
    unused = {pattern for pattern, _ in rules}
    for name in names:
        for pattern, replacement in rules:
            name, count = re.subn(pattern, replacement, name)
            unused -= {pattern} if count else set()
    assert unused == set(), "Add a name to docs/generator/samples.py."


def test_moved_names_are_there():
    for name in samples.IMPORTS:
        if ".tf.fcnet" not in name:  # That one needs TensorFlow.
            pkgutil.resolve_name(moves.moved_to(f"ray.{name}"))


def trained(config, iterations=1):
    algo = tiny(config).build_algo()
    results = [algo.train() for _ in range(iterations)]
    algo.stop()
    return algo, results[-1]


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize("column", [1, 2], ids=["one agent", "several"])
def test_callbacks_and_results(column):
    keywords, read = defaultdict(set), defaultdict(list)
    rows = {
        code_in(r[0])[0]: code_in(r[column])
        for r in table("docs/reference/callbacks.md", "Episodes")
    }

    def hook(name):
        def method(self, **kwargs):
            keywords[name] |= kwargs.keys()
            if name == "on_episode_end":
                kwargs["metrics_logger"].log_value("won", 0.5, window=100)
                for old, cell in rows.items():
                    read[old] += [eval(new, {**kwargs, "agent": "left"}) for new in cell]
                pieces = len(kwargs["episode"]), len(kwargs["prev_episode_chunks"])
                read["pieces"].append(pieces)

        return method

    hooks = {
        name: hook(name)
        for name in (*api.HOOKS, *known.HOOKS_NEVER_CALLED, *api.ONLY_ADAPTED)
        if name != "on_workers_recreated"
    }
    config = PPOConfig().callbacks(type("Hooks", (DefaultCallbacks,), hooks))
    config.rl_module(model_config={"fcnet_hiddens": [4]}).evaluation(
        evaluation_interval=2, evaluation_duration=1
    )
    if column == 1:
        config.environment("Pendulum-v1", env_config={"max_episode_steps": 10})
    else:
        config.environment(Signs).multi_agent(
            policies={"ID"}, policy_mapping_fn=lambda *_, **__: "ID"
        )
    _, result = trained(config, iterations=2)

    assert keywords.keys() == api.HOOKS.keys()
    assert all(keywords[name] >= passed for name, passed in api.HOOKS.items()), keywords
    assert set(read["episode.length"]) == {10}
    assert set(read["pieces"]) == {(10, 0), (6, 1)}  # The first batch ends after 64 steps.
    assert result["env_runners"]["won"] == 0.5
    if column == 2:
        assert set(read["episode.policy_for(agent)"]) == {"ID"}
        # `test_result_keys.py` holds the statistics, which differ by algorithm.
        for key in (new_result_key(k) for k in samples.RESULTS if "learner_stats" not in k):
            value = result
            for part in key.split("/"):
                value = value[part]
            assert np.isfinite(value), key
        assert result.keys().isdisjoint(samples.RESULTS_GONE)


@pytest.mark.usefixtures("local_ray")
def test_inference(project):
    spec = recurrent_spec(hidden_size=4, prev_action=True)
    algo, _ = trained(
        configure(PPOConfig().environment("CartPole-v1").rl_module(rl_module_spec=spec))
    )
    obs = np.zeros(4, np.float32)
    names = {"algo": algo, "agent": Agent(algo), "obs": obs, "batch": [obs], "path": "a.onnx"}
    names |= {"observations": {"a": obs}, "state": [], "action": 0, "reward": 0.0}
    for old, new in table("docs/reference/inference.md", "Inference, old beside new"):
        with pytest.raises(AttributeError, match="object has no attribute 'get_policy'"):
            eval(code_in(old)[0], names)
        if "onnx" not in new:  # test_export.py runs it.
            eval(code_in(new)[0], names)


class Recorder(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        self.out, self.batches = nn.Parameter(torch.zeros(4)), {}

    def get_initial_state(self):
        return {"h": torch.zeros(2)}

    def _forward(self, batch, **kwargs):
        self.batches["loss_mask" in batch] = batch
        logits = self.out[1:].expand(*batch["obs"][0].shape, 3)
        return {"action_dist_inputs": logits, "state_out": batch["state_in"]}

    def compute_values(self, batch, embeddings=None):
        return self.out[0].expand(batch["obs"][0].shape)


@pytest.mark.usefixtures("local_ray")
def test_what_each_stack_gives_a_model():
    rows = table("docs/reference/models.md", "Preprocessing")[:4]
    parts = [eval(code_in(row[0])[0], {**vars(spaces), "np": np}) for row in rows]
    discrete, multi, small, wide = (get_preprocessor(s)(s).transform(s.sample()) for s in parts)
    assert (discrete.shape, discrete.sum(), multi.shape, multi.sum()) == ((3,), 1, (5,), 2)
    assert (small.dtype, np.abs(wide).max() <= 1) == (np.uint8, True)

    config = PPOConfig().environment(NoiseEnv, env_config={"spaces": (spaces.Tuple(parts), THREE)})
    spec = RLModuleSpec(Recorder, model_config={"max_seq_len": 30})
    algo, _ = trained(config.rl_module(rl_module_spec=spec))
    rollout = algo.get_module().batches[False]
    train = algo.learner_group._learner.module["default_policy"].batches[True]
    assert rollout.keys() == {"obs", "state_in"}
    assert [x.shape for x in rollout["obs"]] == [(1, 1), (1, 1, 2), (1, 1, 4), (1, 1, 128)]
    assert not any(x.is_floating_point() for x in rollout["obs"])
    assert train["obs"][0].shape == (len(train["state_in"]["h"]), 30)
    assert torch.equal(train["seq_lens"].long(), train["loss_mask"].sum(1) + 1)
