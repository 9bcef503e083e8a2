"""From the same episodes, the fast learners build RLlib's train batch and take its update."""

import copy
import functools
from unittest import mock

import numpy as np
import pytest
import torch
from ray.rllib.connectors.learner import (
    AddInfosFromEpisodesToTrainBatch,
    AddNextObservationsFromEpisodesToTrainBatch,
)
from ray.rllib.core.learner.training_data import TrainingData

from rlmodule_rnn.fast.comparing import reported
from rlmodule_rnn.modules import packed_batches
from tests.support.fast import (
    MASKED,
    SET_UPS,
    assert_same,
    learner_for,
    needs_fast_path,
    one_agent,
    runner_for,
    seed_everything,
    spec,
)

pytestmark = [needs_fast_path, pytest.mark.usefixtures("zoo")]

PPO_SET_UPS = [name for name in SET_UPS if name not in ("APPO", "IMPALA")]


@functools.cache
def sampled(name):
    """A runner, and two samples in a row, so that a cut episode has two chunks."""
    runner = runner_for(SET_UPS[name](), fast=False)
    return runner, runner.sample() + runner.sample()


def train_batch(learner, episodes):
    batch = learner._make_batch_if_necessary(TrainingData(episodes=copy.deepcopy(episodes)))
    parts = batch.policy_batches
    return batch.env_steps(), {k: (dict(v), v.count, v.zero_padded) for k, v in parts.items()}


def notices(caplog):
    return [record.message for record in caplog.records if record.name == "rlmodule_rnn"]


@pytest.mark.parametrize("name", SET_UPS)
def test_same_train_batch(name, caplog):
    runner, episodes = sampled(name)
    ours, theirs = (train_batch(learner_for(SET_UPS[name](), runner, f), episodes) for f in (1, 0))
    for _, batches in (ours, theirs):
        for columns, *_ in batches.values():
            assert columns["truncateds"].any()
    estimates = [
        {
            (k, c): v[0].pop(c, 0.0)
            for k, v in batches.items()
            for c in ("advantages", "value_targets")
        }
        for _, batches in (ours, theirs)
    ]
    assert_same(ours, theirs)
    # Without a graph to record, torch takes other kernels for the values.
    assert_same(*estimates, tolerance=2e-6)
    assert not notices(caplog)


def updated(config, name, fast, **update):
    runner, episodes = sampled(name)
    learner = learner_for(config, runner, fast)
    start, metrics = learner.module.get_state(), []
    seed_everything()
    for steps in (100, 200):
        settings = {"num_epochs": 2, "minibatch_size": 60, "shuffle_batch_per_epoch": True} | update
        timesteps = {"num_env_steps_sampled_lifetime": steps}
        result = learner.update(episodes=copy.deepcopy(episodes), timesteps=timesteps, **settings)
        metrics.append(reported(result))
    weights = learner.module.get_state()
    moved = max(np.abs(weights[m][key] - x).max() for m in start for key, x in start[m].items())
    return weights, metrics, moved


def assert_updates_alike(make_config, name, **update):
    ours, theirs = (updated(make_config(), name, fast, **update) for fast in (True, False))
    assert ours[2] > 1e-3
    assert_same(ours[0], theirs[0], tolerance=1e-5)
    assert_same(ours[1], theirs[1], tolerance=1e-4)
    return ours[1]


@pytest.mark.parametrize("name", PPO_SET_UPS)
def test_same_weights_and_metrics(name):
    metrics = assert_updates_alike(SET_UPS[name], name)
    assert any("mean_kl_loss" in path and value > 0 for path, value in metrics[-1].items())


def test_steps_without_a_loss_are_computed_only_for_the_report():
    with mock.patch.object(packed_batches, "Packing", wraps=packed_batches.Packing) as packing:
        updated(
            SET_UPS["short episodes"](), "short episodes", True, num_epochs=3, minibatch_size=100
        )
    # Every piece has a step and its bootstrap step, so only a shortened one can have one alone.
    whole, *shortened, last = (call.args[0] for call in packing.call_args_list)
    assert whole.min() == 2 <= last.min()
    assert min(map(min, shortened)) == 1


@pytest.mark.parametrize(
    ("training", "update"),
    [
        ({"entropy_coeff": [[0, 0.5], [150, 0.0]], "lr": [[0, 1e-3], [300, 1e-2]]}, {}),
        ({"kl_coeff": 50.0, "kl_target": 1e-9, "lr": 1e-2}, {}),
        (
            {"use_kl_loss": False, "clip_param": 1e-3, "vf_clip_param": 0.5, "vf_loss_coeff": 3.0},
            {},
        ),
        ({"use_critic": False, "gamma": 0.5, "lambda_": 0.3, "grad_clip": 1e-3}, {}),
        ({}, {"minibatch_size": 400, "shuffle_batch_per_epoch": False}),
        ({}, {"minibatch_size": None}),
        ({}, {"minibatch_size": None, "num_epochs": 1}),
        ({}, {"num_total_minibatches": 3}),
    ],
)
def test_every_setting_of_the_update(training, update):
    def config():
        return one_agent(spec(vf_share_layers=False), MASKED).training(**training)

    assert_updates_alike(config, "masked", **update)


def test_settings_of_a_single_module():
    def config():
        overrides = {"policy1": {"entropy_coeff": 0.3, "lr": 5e-3, "use_kl_loss": False}}
        return SET_UPS["turns"]().multi_agent(algorithm_config_overrides_per_module=overrides)

    assert_updates_alike(config, "turns")


@pytest.mark.parametrize(
    ("connector", "reason"),
    [
        (AddNextObservationsFromEpisodesToTrainBatch, "added 'new_obs'"),
        (AddInfosFromEpisodesToTrainBatch, "added 'infos'"),
    ],
)
def test_a_part_gives_way_and_says_why_once(connector, reason, caplog):
    def config():
        return SET_UPS["masked"]().learners(learner_connector=lambda *_: connector())

    assert_updates_alike(config, "masked", shuffle_batch_per_epoch=False)
    assert caplog.text.count(reason) == 1


def test_gradients_that_are_not_finite_are_still_caught():
    learner = learner_for(SET_UPS["masked"](), sampled("masked")[0], fast=True)
    parameters = list(learner.module["default_policy"].parameters())
    gradients = {parameter: torch.ones_like(parameter) for parameter in parameters}
    gradients[parameters[0]][0] = torch.nan
    learner.apply_gradients(gradients)
    assert all(parameter.isfinite().all() for parameter in parameters)
    assert not learner.config.torch_skip_nan_gradients
