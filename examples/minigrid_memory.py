"""MiniGrid's own observation, with an embedding for its grid of ids. Needs minigrid.

Usage: python examples/minigrid_memory.py [ITERATIONS]
"""

import loopback  # noqa: F401

# isort: split
import sys
from functools import partial

import gymnasium
import minigrid  # noqa: F401
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune import register_env

from rlmodule_rnn import configure, recurrent_spec
from rlmodule_rnn.parts import GridEmbedding


def make_env(_: object = None) -> gymnasium.Env:
    """The agent sees an object in one room, and must go to its twin at the end of a hall."""
    env = gymnasium.make("MiniGrid-MemoryS7-v0", agent_view_size=3, max_steps=40).unwrapped
    env.action_space = gymnasium.spaces.Discrete(3)  # Left, right and forward.
    return env


def make_config(core: str = "lru") -> PPOConfig:
    register_env("minigrid_memory", make_env)
    encoder = {"image": partial(GridEmbedding, channel_axis=-1), "mission": None}
    spec = recurrent_spec(
        core=core,
        hidden_size=64,
        max_seq_len=None,
        encoder=encoder,
        vf_share_layers=True,
        normalize_values=True,
    )
    return (
        PPOConfig()
        .environment("minigrid_memory")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=32)
        .training(train_batch_size=2048, minibatch_size=256, num_epochs=4, lr=2e-3, lambda_=0.95)
        .training(
            entropy_coeff=0.05, vf_loss_coeff=0.25, use_kl_loss=False, clip_param=0.2, grad_clip=1.0
        )
        .rl_module(rl_module_spec=spec)
    )


def main(iterations: int = 100) -> None:
    algo = configure(make_config()).build_algo()
    for i in range(1, iterations + 1):
        result = algo.train()["env_runners"]
        print(f"iteration {i}: return {result.get('episode_return_mean', float('nan')):.2f}")
    algo.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
