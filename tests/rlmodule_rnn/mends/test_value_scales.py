"""With `normalize_values`, the unit of the rewards changes nothing but that of the values."""

import gymnasium
import numpy as np
import pytest
import torch

from rlmodule_rnn import Agent, configure, recurrent_spec
from tests.support.fast import MASKED
from tests.support.off_policy import PAST, POLICY, WIDE, config_for
from tests.support.rl import BOX, THREE, NoiseEnv, on_learners, small_config, train_and_check

pytestmark = pytest.mark.usefixtures("local_ray")


class Scaled(gymnasium.wrappers.TransformReward):
    def __init__(self, config):
        super().__init__(NoiseEnv(config), lambda reward: (reward + 3) * config["scale"])


def config_of(algorithm, **options):
    if algorithm in ("DQN", "SAC", "continuous SAC"):
        spaces = (BOX, WIDE) if "continuous" in algorithm else (MASKED, THREE)
        return config_for(algorithm.split()[-1], *spaces, core="lru", **options)
    spec = recurrent_spec(core="lru", hidden_size=8, vf_share_layers=True, **options)
    return small_config(algorithm, spec, lr=0.01).learners(learner_class=None)


def trained(algorithm, scale, **options):
    config = config_of(algorithm, **PAST, **options)
    algo = configure(config.environment(Scaled, env_config={"scale": scale})).build_algo()
    for _ in range(3 if algorithm == "PPO" else 1):
        algo.train()
    (module,) = on_learners(algo, lambda learner: learner.module[POLICY])
    algo.stop()
    module.observation_space.seed(0)
    value = Agent(module).decide(module.observation_space.sample(), scale).value
    return torch.cat([x.detach().flatten() for x in module.parameters()]), value


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC", "continuous SAC"])
def test_the_same_weights_are_learned(algorithm):
    # Powers of two, so that rounding is the same too.
    small, large = (trained(algorithm, scale, normalize_values=True) for scale in (2**-14, 128))
    torch.testing.assert_close(small[0], large[0], atol=1e-5, rtol=0)
    if "SAC" not in algorithm:
        assert large[1] == pytest.approx(small[1] * 2**21, rel=1e-3)
        assert large[1] != 0


def test_the_learner_scales_the_previous_reward_as_the_rollout_did():
    spec = recurrent_spec(hidden_size=8, normalize_values=True, **PAST)
    train_and_check(configure(small_config("PPO", spec)))


def test_without_it_they_are_not():
    assert not torch.allclose(trained("PPO", 2**-7)[0], trained("PPO", 128)[0], atol=1e-3)


@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA"])
def test_the_critic_reaches_large_returns(algorithm):
    config = config_of(algorithm, normalize_values=True).training(gamma=0.5)
    algo, losses = (
        configure(config.environment(Scaled, env_config={"scale": 1000})).build_algo(),
        [],
    )
    while len(losses) < 6:
        own = algo.train().get("learners", {}).get(POLICY, {})
        losses += [own["total_loss"]] if np.isfinite(own.get("total_loss", np.nan)) else []
    value = Agent(algo).decide(BOX.sample()).value
    algo.stop()
    assert 3000 < value < 9000
    assert np.abs(losses).max() < 20
