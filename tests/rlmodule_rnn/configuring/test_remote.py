"""Runners, learners and trials in processes of their own.

Each process takes seconds to import torch and RLlib, so one algorithm covers several things.
"""

import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from ray import tune
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.tune.search.variant_generator import generate_variants

from rlmodule_rnn import configure, recurrent_spec
from tests.support.rl import (
    BOX,
    many_agents_config,
    ported_spec,
    small_config,
    train_and_check,
    with_fast_learner,
)

pytestmark = pytest.mark.usefixtures("local_ray")

MASKED = Dict(action_mask=MultiBinary(3), observation=BOX)


def spec(core, **options):
    return recurrent_spec(core=core, hidden_size=8, max_seq_len=5, **options)


def train(config, runners, learners):
    config.env_runners(num_env_runners=runners).learners(num_learners=learners)
    # An illegal action must fail the test, not restart a runner.
    config.fault_tolerance(restart_failed_env_runners=False)
    train_and_check(with_fast_learner(configure(config)))


def test_two_runners_evaluation_and_two_learners():
    config = small_config("PPO", spec("gru", prev_action=True, normalize_observations=True), MASKED)
    config.evaluation(evaluation_interval=1, evaluation_num_env_runners=1, evaluation_duration=2)
    train(config.training(train_batch_size=138), runners=2, learners=2)


@pytest.mark.slow
def test_two_learners_with_simultaneous_agents_and_a_port_that_reads_its_history():
    specs = [spec("lstm", prev_action=True), ported_spec("views.Recaller")]
    actions = Tuple([Discrete(2), Box(-1, 1, (2,))])
    config = many_agents_config("PPO", specs, "together", Discrete(3), actions)
    train(config, runners=1, learners=2)


@pytest.mark.slow
def test_appo():
    own = spec("mingru", prev_reward=True, normalize_observations=True)
    train(small_config("APPO", own, MASKED), runners=1, learners=1)


@pytest.mark.slow
def test_impala_with_turns():
    own = spec("gru", prev_reward=True, normalize_observations=True)
    train(many_agents_config("IMPALA", [own], "random", MASKED), runners=1, learners=1)


def test_flattened_mask_stops_the_build():
    config = small_config("PPO", spec("lstm"), MASKED).env_runners(
        num_env_runners=1, env_to_module_connector=lambda env, spaces, device: FlattenObservations()
    )
    # RLlib logs the runner's error, and then fails for want of a runner.
    with pytest.raises((IndexError, ValueError)):
        configure(config).build_algo()


@pytest.mark.slow
def test_tune_searches_over_specs(tmp_path):
    specs = [spec(core, prev_action=True) for core in ("gru", "none")]
    config = configure(small_config("PPO", tune.grid_search(specs), MASKED))
    run_config = tune.RunConfig(
        storage_path=str(tmp_path), stop={"training_iteration": 1}, verbose=0
    )
    results = tune.Tuner(PPO, param_space=config, run_config=run_config).fit()
    assert (len(results), results.num_errors) == (2, 0)


def test_tune_searches_inside_a_spec():
    searched = recurrent_spec(core=tune.grid_search(["lstm", "none"]), hidden_size=tune.choice([7]))
    config, built = configure(small_config("PPO", searched)), []
    for _, trial in generate_variants({"config": config.to_dict()}):
        algo = PPO(trial["config"])
        built.append((algo.get_module().options.core, algo.get_module().options.hidden_size))
        algo.stop()
    assert built == [("lstm", 7), ("none", 7)]
