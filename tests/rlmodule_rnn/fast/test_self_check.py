"""On a Ray that is newer than these tests, a self-check decides about the fast path."""

import random

import numpy as np
import pytest
import ray
import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.learner import AddColumnsFromEpisodesToTrainBatch
from ray.rllib.connectors.module_to_env import UnBatchToIndividualItems
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rlmodule_rnn import _ray, configure
from rlmodule_rnn.configuring import self_check
from tests.support.fast import SET_UPS, needs_fast_path, seed_everything

pytestmark = needs_fast_path


@pytest.fixture(autouse=True)
def next_ray(monkeypatch):
    monkeypatch.setattr(ray, "__version__", "2.99.0")
    monkeypatch.setattr(_ray, "RELEASE", (2, 99))
    self_check._passes.cache_clear()


def notices(caplog):
    return [record.message for record in caplog.records if record.name == "rlmodule_rnn"]


def draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


@pytest.mark.parametrize("name", ["masked", "together"])
def test_it_passes_once_says_so_and_leaves_seeds_alone(name, caplog):
    seed_everything()
    expected = draws()
    seed_everything()
    config = configure(configure(SET_UPS[name]()))
    assert draws() == expected
    # As Tune and checkpoints hand it on.
    config = type(config)().update_from_dict(config.to_dict())
    config.env_runner_cls(config=config).sample()
    assert config.learner_class(config=config, module_spec=object()).is_fast
    (notice,) = notices(caplog)
    assert "Ray 2.99.0" in notice
    assert "fast path is on" in notice


def test_its_verdict_does_not_hold_for_the_next_release(monkeypatch, caplog):
    config = configure(SET_UPS["masked"]())
    monkeypatch.setattr(ray, "__version__", "2.99.1")
    assert not config.learner_class(config=config, module_spec=object()).is_fast
    assert "self-check for this config on Ray 2.99.1" in caplog.text


def logging_more(result, runner):
    runner.metrics.log_value("novel", 1)
    return result


def with_other_rewards(batch, connector):
    for items in batch["rewards"].values():
        items[:] = [x + 1 for x in items]
    return batch


def with_other_logits(batch, connector):
    for own in batch.values():
        for items in own.get("action_dist_inputs", {}).values():
            items[:] = [x + 1 for x in items]
    return batch


@pytest.mark.parametrize(
    ("name", "cls", "method", "change", "words"),
    [
        ("masked", SingleAgentEnvRunner, "_sample", logging_more, "metrics differ at novel"),
        ("masked", SingleAgentEnvRunner, "_sample", lambda x, _: x[::-1], "episodes differ"),
        ("masked", AddColumnsFromEpisodesToTrainBatch, "__call__", with_other_rewards, "weights"),
        ("masked", PPOTorchLearner, "compute_loss_for_module", lambda x, _: 2 * x, "weights"),
        ("masked", SingleAgentEnvRunner, "get_metrics", lambda x, _: 1 / 0, "ZeroDivisionError"),
        ("together", UnBatchToIndividualItems, "__call__", with_other_logits, "episodes differ"),
    ],
)
def test_a_change_in_rllib_turns_it_off(name, cls, method, change, words, monkeypatch, caplog):
    today = getattr(cls, method)
    monkeypatch.setattr(cls, method, lambda self, **given: change(today(self, **given), self))
    config = configure(SET_UPS[name]())
    assert "Fast" not in config.env_runner_cls.__name__ + config.learner_class.__name__
    (notice,) = notices(caplog)
    assert words in notice
    assert "fast path is off" in notice
