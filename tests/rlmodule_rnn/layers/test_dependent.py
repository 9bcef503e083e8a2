"""A dependent action against the table of all its outcomes."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from rlmodule_rnn import Agent, random_spec
from rlmodule_rnn.layers.dependent import distribution_for
from tests.support.games import shaken
from tests.support.rl import BOX, built


@st.composite
def forests(draw):
    """The sizes of some choices, and parents that may come later than their children."""
    sizes = draw(st.lists(st.integers(1, 3), min_size=2, max_size=4))
    order = draw(st.permutations(range(len(sizes))))
    parents = {x: draw(st.sampled_from(order[:i])) for i, x in enumerate(order) if i}
    return sizes, dict(list(parents.items())[: draw(st.integers(1, len(parents)))])


@given(forests(), st.booleans(), st.integers(0, 99))
def test_all_terms_are_those_of_the_joint_distribution(forest, is_vector, seed):
    (sizes, parents), _ = forest, torch.manual_seed(seed)
    starts = [1] * len(sizes)
    space = (
        MultiDiscrete(sizes, start=starts)
        if is_vector
        else Tuple(Discrete(n, start=1) for n in sizes)
    )
    cls = distribution_for(space, parents)
    outcomes = torch.tensor(list(itertools.product(*(range(1, n + 1) for n in sizes))))
    actions = outcomes if is_vector else tuple(outcomes.T)
    logits = 2 * torch.randn(2, 1, cls.required_input_dim())
    p, q = (cls.from_logits(x.expand(len(outcomes), -1)) for x in logits)
    log_p, log_q = p.logp(actions), q.logp(actions)
    assert log_p.exp().sum() == pytest.approx(1, abs=1e-5)
    assert p.entropy()[0] == pytest.approx(-(log_p.exp() * log_p).sum().item(), abs=1e-4)
    assert p.kl(q)[0] == pytest.approx((log_p.exp() * (log_p - log_q)).sum().item(), abs=1e-4)
    drawn = cls.from_logits(logits[0].expand(4000, -1)).sample()
    drawn = drawn if is_vector else torch.stack(drawn, -1)
    shares = (drawn[:, None] == outcomes).all(-1).float().mean(0)
    torch.testing.assert_close(shares, log_p.exp(), atol=0.04, rtol=0)


ACTIONS = Dict(piece=Discrete(3), square=Discrete(4), force=Box(-1, 1, (2,)))
DEPENDS = {"square": "piece", "force": "square"}


@pytest.mark.parametrize("masks_the_piece", [False, True])
@pytest.mark.parametrize("is_random", [False, True])
def test_only_legal_pairs_are_drawn_and_all_of_them(masks_the_piece, is_random):
    legal = np.int8([[0, 1, 0, 1], [0, 0, 0, 0], [1, 0, 0, 0]])
    mask = {"square": legal} | ({"piece": legal.max(1)} if masks_the_piece else {})
    space = Dict(x=BOX, action_mask=Dict({k: MultiBinary(list(x.shape)) for k, x in mask.items()}))
    spec = random_spec(depends_on=DEPENDS)
    spec.observation_space, spec.action_space = space, ACTIONS
    agent = Agent(spec.build() if is_random else built(space, ACTIONS, depends_on=DEPENDS))
    torch.manual_seed(0)
    drawn = agent.act_batch([{"x": BOX.sample(), "action_mask": mask}] * 200, explore=True)
    assert set(zip(drawn["piece"], drawn["square"], strict=True)) == {(0, 1), (0, 3), (2, 0)}


def test_the_logits_of_a_later_part_differ_by_the_earlier_one():
    torch.manual_seed(0)
    agent, by_piece = Agent(shaken(built(BOX, ACTIONS, depends_on=DEPENDS, core="none"))), {}
    for _ in range(100):
        decision = agent.decide(np.zeros(4, np.float32), explore=True)
        by_piece.setdefault(decision.action["piece"], set()).add(
            tuple(decision.probabilities["square"])
        )
    assert [len(own) for own in by_piece.values()] == [1, 1, 1]
    assert len(set.union(*by_piece.values())) == 3
