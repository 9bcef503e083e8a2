"""What a policy may and may not depend on, and which set-ups are refused when it is built."""

from functools import partial

import numpy as np
import onnx
import pytest
import torch
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from rlmodule_rnn import Agent, recurrent_q_spec, recurrent_sac_spec
from rlmodule_rnn.parts import Convolution, Entities, GridEmbedding
from tests.support.cli import slow
from tests.support.games import (
    EVERYTHING,
    ONE_PART,
    SEEN,
    TWO_PARTS,
    UNITS,
    WITH_TABLE,
    observations,
    shaken,
)
from tests.support.rl import BOX, THREE, batch_for, built


def everything(**changes):
    torch.manual_seed(0)
    return shaken(built(WITH_TABLE, TWO_PARTS, **EVERYTHING | changes))


def outputs(module, steps):
    """The logits of the unit, those of the order for each unit, and the values."""
    obs = tree.map_structure(lambda *xs: torch.as_tensor(np.stack(xs))[None], *steps)
    batch = batch_for(module, 1, len(steps)) | {"obs": obs}
    with torch.no_grad():
        logits = module._logits(batch)[0]
        values = module.compute_values(batch)[0]
    order, unit = logits.split([UNITS * 3, UNITS], -1)
    return unit, order.unflatten(-1, (UNITS, 3)), values


@pytest.mark.parametrize("is_shared", [False, *slow(True)])
def test_only_the_critic_reads_its_keys_and_nobody_a_dropped_one(is_shared, tmp_path):
    module, steps = everything(vf_share_layers=is_shared), observations(4)
    expected = outputs(module, steps)
    for key, changed in {"secret": [False, False, True], "noise": [False] * 3}.items():
        found = outputs(module, [obs | {key: -obs[key]} for obs in steps])
        assert [not torch.equal(x, y) for x, y in zip(found, expected, strict=True)] == changed
    whole, blind = Agent(module), Agent(module)
    for obs in steps:
        assert whole.act(obs) == blind.act({k: obs[k] for k in obs.keys() - {"secret", "noise"}})
    whole.export_onnx(tmp_path / "policy.onnx")
    inputs = {x.name for x in onnx.load(tmp_path / "policy.onnx").graph.input}
    assert "obs.plan" in inputs
    assert not inputs & {"obs.secret", "obs.noise"}


@given(st.permutations(range(UNITS)), st.sampled_from([0, 7, -1e30]), st.integers(0, 99))
def test_the_order_and_the_padding_of_entities_do_not_matter(order, padding, seed):
    def moved(obs):
        units = np.where(obs["units_mask"][:, None], obs["units"], padding).astype(np.float32)
        mask = {"order": obs["action_mask"]["order"][order]}
        rows = {"units": units[order], "units_mask": obs["units_mask"][order]}
        return obs | rows | {"action_mask": mask}

    module, steps = everything(), observations(3, seed)
    unit, orders, values = outputs(module, steps)
    expected = unit[:, order], orders[:, order], values
    torch.testing.assert_close(outputs(module, [*map(moved, steps)]), expected, atol=1e-4, rtol=0)
    changed = [obs | {"units": -obs["units"]} for obs in steps]
    assert not torch.allclose(outputs(module, changed)[2], values)


@pytest.mark.parametrize("kind", [recurrent_q_spec, recurrent_sac_spec])
def test_q_values_and_sac_point_at_present_rows_only(kind):
    agent = Agent(shaken(built(Dict(SEEN), Discrete(UNITS), kind=kind, **ONE_PART)))
    for obs in observations(20, one_part=True):
        decision = agent.decide(obs, explore=True)
        assert obs["units_mask"][decision.action]
        assert decision.probabilities[obs["units_mask"] == 0].sum() == 0


def test_an_encoder_for_the_whole_gets_raw_rows_without_the_mask():
    got = []

    class Whole(nn.Module):
        def __init__(self, space):
            super().__init__()
            got.append(list(space))

        def forward(self, obs):
            got.append({key: (x.dtype, tuple(x.shape)) for key, x in obs.items()})
            return obs["image"].flatten(1) + obs["side"][:, None]

    image = Box(0, 255, (2, 2), np.uint8)
    module = built(Dict(image=image, side=THREE, action_mask=MultiBinary(3)), encoder=Whole)
    module.forward_train(batch_for(module, 2, 3))
    assert got[0] == ["image", "side"]
    assert got[-1] == {"image": (torch.uint8, (6, 2, 2)), "side": (torch.int64, (6,))}


@pytest.mark.parametrize("shape", [(6, 7, 8), (9, 10, 14), (16, 4, 4), (17, 9, 9)])
def test_a_board_says_its_channels_or_gets_a_warning(shape):
    board = Box(0, 1, shape, np.int8)
    with pytest.warns(UserWarning, match="channel_axis"):
        built(board, conv_filters=[[4, 3, 1]])
    for axis in (0, -1):
        module = built(board, encoder=partial(Convolution, channel_axis=axis))
        first = next(x for x in module.modules() if isinstance(x, nn.Conv2d))
        assert first.in_channels == shape[axis]


def test_each_channel_of_a_grid_has_a_table_of_its_own():
    embed = GridEmbedding(Box(2, 4, (1, 1, 2), np.int64), channel_axis=-1)
    pairs = torch.cartesian_prod(*[torch.arange(2, 5)] * 2).reshape(9, 1, 1, 2)
    assert len(embed(pairs).unique(dim=0)) == 9


class Flat(nn.Flatten):
    def __init__(self, space):
        super().__init__(0)


def table(*shape):
    return Dict(**SEEN, action_mask=Dict(order=MultiBinary(list(shape))))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"encoder": {"bord": Convolution}}, "`encoder` names 'bord'"),
        ({"encoder": {"board": Convolution}}, "channel_axis"),
        ({"encoder": {"plan": Flat}}, r"observation\['plan'\] returned \(4,\)"),
        ({"encoder": {"plan": lambda space: nn.Linear(9, 1)}}, r"observation\['plan'\] fails"),
        ({"encoder": {"plan": Entities}}, r"Entities are.*\['plan'\]"),
        ({"encoder": nn.Linear(2, 2)}, "`encoder` must be a class or function"),
        ({"critic_only": ["state"]}, "`critic_only` names 'state'"),
        ({"critic_only": "secret"}, "`critic_only` must be a list"),
        ({"critic_only": ["units"]}, "`critic_only` has 'units'"),
        ({"pointers": {"unit": "ships"}}, "`pointers` names 'ships'"),
        ({"pointers": {"ship": "units"}}, "`pointers` names 'ship'"),
        ({"pointers": {"order": "units"}}, "4 rows of 'units', but it has 3"),
        ({"depends_on": {"order": "ship"}}, "`depends_on` names 'ship'"),
        ({"depends_on": {"order": "unit", "unit": "order"}}, "circle: '.*' -> '.*' -> "),
        ({"obs_space": table(3)}, r"'order' depends on 'unit'.*\(4, 3\), not \(3,\)"),
        ({"obs_space": table(3, 4)}, r"\(4, 3\), not \(3, 4\)"),
        ({"extra_loss": nn.ReLU}, "hidden_size, observation_space, action_space"),
        ({"obs_space": BOX}, "has no keys"),
    ],
)
def test_refusals(changes, words):
    with pytest.raises(ValueError, match=words):
        built(**{"obs_space": WITH_TABLE, "action_space": TWO_PARTS} | EVERYTHING | changes)
