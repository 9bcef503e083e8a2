"""What every core must do, the user's own included."""

from functools import partial

import pytest
import torch
import tree
from custom_core import LeakyIntegrator
from hypothesis import given
from hypothesis import strategies as st

from rlmodule_rnn.cores import CORES, lru
from rlmodule_rnn.cores.mingru import _Scan

OURS = CORES | {
    "mingru with blocks": partial(CORES["mingru"], blocks=True),
    "attention with positions": partial(CORES["attention"], window=5, positions=True),
}
ALL = {**OURS, "custom": lambda inputs, hidden, layers: LeakyIntegrator(inputs, hidden)}


def start(core, rows):
    return tree.map_structure(lambda x: x.expand(rows, *x.shape), core.initial_state())


def in_chunks(core, x, state, size):
    outputs = []
    for chunk in x.split(size, dim=1):
        y, state = core(chunk, state)
        outputs.append(y)
    return torch.cat(outputs, dim=1), state


@pytest.mark.parametrize("name", ALL)
@given(rows=st.integers(1, 4), steps=st.integers(1, 12), layers=st.integers(1, 3), data=st.data())
def test_time_and_rows(name, rows, steps, layers, data):
    torch.manual_seed(steps)
    core = ALL[name](5, 6, layers, **({"window": 3} if name == "attention" else {}))
    x, state = torch.randn(rows, steps, 5), start(core, rows)
    if warm_up := data.draw(st.integers(0, 4)):
        _, state = core(torch.randn(rows, warm_up, 5), state)
    kept = tree.map_structure(torch.clone, state)
    whole = core(x, state)
    assert whole[0].shape == (rows, steps, 6)

    for size in (1, data.draw(st.integers(1, steps))):
        torch.testing.assert_close(in_chunks(core, x, state, size), whole)
    torch.testing.assert_close(state, kept, rtol=0, atol=0)

    real = data.draw(st.integers(1, steps))
    disturbed = 100 * torch.randn_like(x)
    disturbed[0, :real] = x[0, :real]
    torch.testing.assert_close(core(disturbed, state)[0][0, :real], whole[0][0, :real])


@pytest.mark.parametrize("name", OURS)
def test_the_librarys_cores_start_from_float_zeros(name):
    """A module's initial state relies on it."""
    for x in tree.flatten(OURS[name](5, 6, 2).initial_state()):
        torch.testing.assert_close(x, torch.zeros(x.shape), rtol=0, atol=0)


def influence(core, steps):
    """How much each step's input moves the last output."""
    torch.manual_seed(0)
    x = torch.randn(1, steps, 5, requires_grad=True)
    in_chunks(core, x, start(core, 1), 3)[0][0, -1].square().sum().backward()
    return x.grad[0].abs().sum(-1)


@pytest.mark.parametrize("name", ALL)
def test_only_none_forgets(name):
    assert (influence(ALL[name](5, 6, 2), 4)[0] > 0) == (name != "none")


def test_attention_sees_exactly_its_window_and_keeps_little():
    assert (influence(CORES["attention"](5, 6, 1, window=3), 8) > 0).tolist() == [False] * 4 + [
        True
    ] * 4

    def floats(name):
        return sum(x.numel() for x in CORES[name](256, 256, 1).initial_state().values())

    assert (floats("attention"), floats("lstm")) == (513, 512)


@pytest.mark.parametrize("positions", [False, True])
def test_only_with_positions_does_attention_tell_equal_steps_apart(positions):
    core = CORES["attention"](5, 6, 1, window=3, positions=positions)
    y, _ = core(torch.ones(1, 9, 5), start(core, 1))
    moves = y[0].diff(dim=0).abs().amax(-1) > 1e-5
    # Steps past the window share one position, and after another window see no other.
    assert moves.tolist() == [positions] * 6 + [False] * 2


def test_scan_gradient():
    keep, write = torch.rand(2, 5, 2, 3, dtype=torch.float64, requires_grad=True)
    first = torch.rand(2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(_Scan.apply, (keep, write, first))


@pytest.mark.parametrize("steps", [2, 7, 9])
def test_lru_gradient(steps):
    shapes = (3,), (2, steps, 3), (2, 3)
    given = [torch.randn(x, dtype=torch.complex128).div(2).requires_grad_() for x in shapes]
    assert torch.autograd.gradcheck(lru._Scan.apply, given)
