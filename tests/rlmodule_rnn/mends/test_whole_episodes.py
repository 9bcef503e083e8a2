"""`max_seq_len=None`: gradients cross the whole episode, and the batch has little padding."""

import numpy as np
import pytest
import torch
from custom_core import LeakyIntegrator
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.core.rl_module import RLModule

from rlmodule_rnn import configure, recurrent_spec
from rlmodule_rnn.connectors.pieces import EPISODE_STEP
from rlmodule_rnn.cores import CORES
from rlmodule_rnn.mends.joining import _joined
from tests.support.fast import MASKED
from tests.support.off_policy import config_for, needs_ray
from tests.support.rl import (
    built,
    many_agents_config,
    on_learners,
    small_config,
    train_and_check,
    with_fast_learner,
)

STATEFUL = [*(name for name in CORES if name != "none"), LeakyIntegrator]


def spec(**options):
    return recurrent_spec(**{"core": "lru", "hidden_size": 8, "max_seq_len": None} | options)


def in_short_rows(pieces, width=4):
    """As RLlib cuts (observations, first state, whether that is the initial one)."""
    rows = []
    for obs, state, is_fresh in pieces:
        marks = torch.tensor([-1 if is_fresh else -2] + [1] * (len(obs) - 1))
        for x, own in zip(obs.split(width), marks.split(width), strict=True):
            missing = width - len(x)
            pad = torch.nn.functional.pad
            rows.append(
                (pad(x, (0, 0, 0, missing)), pad(own, (0, missing)), state, torch.tensor(len(x)))
            )
    obs, marks, states, lengths = map(torch.stack, zip(*rows, strict=True))
    return {"obs": obs, EPISODE_STEP: marks, "state_in": {"memory": states}, "seq_lens": lengths}


@given(
    st.sampled_from(STATEFUL),
    st.lists(
        st.tuples(st.integers(1, 9) | st.integers(40, 200), st.booleans()), min_size=1, max_size=25
    ),
)
def test_joined_episodes_give_the_outputs_and_gradients_of_each_alone(core, plan):
    torch.manual_seed(0)
    module, pieces = built(core=core, max_seq_len=None), []
    initial = module.get_initial_state()["memory"]
    for number, (length, is_fresh) in enumerate(plan, 1):
        obs = torch.randn(length, 4)
        obs[:, 0] = (1000 * number + torch.arange(length)) / 1e4  # It tells the steps apart.
        pieces.append((obs, initial + (not is_fresh) * torch.rand_like(initial), is_fresh))
    alone = [
        module.compute_values({"obs": obs[None], "state_in": {"memory": state[None]}})[0]
        for obs, state, _ in pieces
    ]
    batch = _joined(in_short_rows(pieces))
    names = batch["obs"][..., 0].flatten()
    assert batch["seq_lens"].sum() == names.count_nonzero() == sum(map(len, alone))
    joined = module.compute_values(batch).flatten()[names > 0][names[names > 0].argsort()]
    torch.testing.assert_close(joined, torch.cat(alone), atol=1e-4, rtol=1e-3)
    weights = list(module.critic.parameters())
    gradients = [torch.autograd.grad(x.mean(), weights) for x in (joined, torch.cat(alone))]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_one_long_episode_among_short_ones_adds_little_padding():
    module, slots = built(max_seq_len=None), []
    state = module.get_initial_state()["memory"]
    batch = _joined(in_short_rows([(torch.ones(n, 4), state, True) for n in [500, *[5] * 300]]))
    module.critic.core.register_forward_hook(
        lambda _, given, y: slots.append(given[0][..., 0].numel())
    )
    module.compute_values(batch)
    assert (batch["obs"].shape[:2], sum(slots)) == ((4, 500), 2000)


@needs_ray
@pytest.mark.parametrize("algorithm", ["PPO", "fast PPO", "APPO", "IMPALA"])
def test_the_learner_computes_what_the_rollout_did(algorithm):
    own = spec(normalize_values=True, prev_action=True)
    config = small_config(algorithm.split()[-1], own, MASKED)
    config = with_fast_learner(config) if "fast" in algorithm else config
    train_and_check(configure(config, fast=algorithm != "PPO"))


@needs_ray
def test_many_agents_whose_episodes_are_longer_than_a_minibatch():
    config = many_agents_config("PPO", [spec(), spec(max_seq_len=4)], "random", MASKED, lr=1e-3)
    train_and_check(configure(config.training(minibatch_size=8)))


@needs_ray
def test_a_checkpoint_keeps_it(tmp_path):
    algo = configure(small_config("PPO", spec()).learners(learner_class=None)).build_algo()
    algo.save_to_path(tmp_path)
    algo.stop()
    restored = type(algo).from_checkpoint(tmp_path)
    assert np.isfinite(restored.train()["learners"]["default_policy"]["total_loss"])
    assert on_learners(restored, lambda x: x.module["default_policy"].options.max_seq_len) == [None]
    restored.stop()
    module = RLModule.from_checkpoint(tmp_path / "learner_group/learner/rl_module/default_policy")
    assert module.options.max_seq_len is None


@needs_ray
@pytest.mark.parametrize("option", [{}, {"max_seq_len": 5, "normalize_values": True}])
def test_without_configure_it_is_refused(option):
    algo = small_config("PPO", spec(**option)).build_algo()
    with pytest.raises(ValueError, match=r"needs a learner.*configure"):
        algo.train()
    algo.stop()


def test_replay_refuses_it():
    with pytest.raises(ValueError, match="length of the longest"):
        configure(config_for("DQN", max_seq_len=None))
