"""Agents that cooperate, with a critic that sees the global state. Needs mpe2.

Usage: python examples/mappo.py [ITERATIONS]
"""

import loopback  # noqa: F401

# isort: split
import sys

from mpe2 import simple_speaker_listener_v4
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune import register_env

from rlmodule_rnn import GlobalStateWrapper, configure, recurrent_spec


def make_env(_: object = None) -> GlobalStateWrapper:
    """One agent knows the goal and can only talk. The other can only move."""
    return GlobalStateWrapper(simple_speaker_listener_v4.parallel_env())


def make_config(is_central: bool = True) -> PPOConfig:
    register_env("speaker_listener", make_env)
    state = {"critic_only": ["state"]} if is_central else {"encoder": {"state": None}}
    return (
        PPOConfig()
        .environment("speaker_listener")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=32)
        .training(train_batch_size=1600, minibatch_size=200, num_epochs=4, lr=2e-3)
        .training(gamma=0.9, lambda_=0.8, vf_clip_param=1e6, entropy_coeff=0.01, use_kl_loss=False)
        .multi_agent(
            policies={"speaker_0", "listener_0"}, policy_mapping_fn=lambda agent, *_, **__: agent
        )
        .rl_module(rl_module_spec=recurrent_spec(core="none", hidden_size=64, **state))
    )


def main(iterations: int = 60) -> None:
    algo = configure(make_config()).build_algo()
    for i in range(1, iterations + 1):
        result = algo.train()["env_runners"]
        print(f"iteration {i}: return {result.get('episode_return_mean', float('nan')):.2f}")
    algo.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
