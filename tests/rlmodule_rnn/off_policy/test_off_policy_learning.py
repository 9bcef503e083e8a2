"""DQN and SAC learn what needs memory. benchmarks/off_policy_learning.py has the longer runs."""

import pytest
from memory_tasks import CueAndMask, PointBack, mean_return
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.sac import SACConfig

from rlmodule_rnn import Agent, configure, recurrent_q_spec, recurrent_sac_spec

pytestmark = pytest.mark.usefixtures("local_ray")


def returns(algorithm, env, core):
    """Greedy, after each 40 updates."""
    options = {"core": core, "hidden_size": 16, "max_seq_len": 4}
    if algorithm == "DQN":
        config = DQNConfig().rl_module(rl_module_spec=recurrent_q_spec(**options))
        config.training(lr=1e-2, epsilon=0.5, target_network_update_freq=50, burn_in_len=1)
    else:
        config = SACConfig().rl_module(rl_module_spec=recurrent_sac_spec(**options))
        config.training(actor_lr=1e-2, critic_lr=1e-2, initial_alpha=0.05)
    config.environment(env, disable_env_checking=True).debugging(seed=0)
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=2, rollout_fragment_length=4)
    config.training(train_batch_size_per_learner=48, num_steps_sampled_before_learning_starts=50)
    config.reporting(min_sample_timesteps_per_iteration=320, min_time_s_per_iteration=0)
    algo = configure(config).build_algo()
    try:
        while True:
            algo.train()
            yield mean_return(Agent(algo.get_module()), env(), episodes=100)
    finally:
        algo.stop()


@pytest.mark.parametrize(
    ("algorithm", "env", "goal"),
    [
        ("DQN", CueAndMask, 0.95),
        pytest.param("SAC", CueAndMask, 0.95, marks=pytest.mark.slow),
        pytest.param("SAC", PointBack, 0.75, marks=pytest.mark.slow),
    ],
)
def test_memory_solves_what_no_memory_cannot(algorithm, env, goal):
    rounds = zip(range(12), returns(algorithm, env, "gru"), strict=False)
    needed = next((i + 1 for i, score in rounds if score > goal), None)
    assert needed
    control = zip(range(needed), returns(algorithm, env, "none"), strict=False)
    assert max(score for _, score in control) < 0.65
