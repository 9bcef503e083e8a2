"""Our layers, preprocessing and distributions against RLlib's real old ones."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
import tree
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st
from ray.rllib.models import catalog, modelv2, preprocessors, utils
from ray.rllib.models.torch import fcnet, misc, visionnet
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from ray.rllib.policy.view_requirement import ViewRequirement

from migrate.models.analysis import names, old_stack
from rlmodule_rnn import ported
from rlmodule_rnn.layers.distributions import ActionDistribution

sizes = st.integers(1, 4)
activations = st.sampled_from([None, "linear", "relu", "tanh", "elu", "swish", "LeakyReLU"])


def nested(leaves, sort_keys):
    def dicts(children):
        pairs = st.lists(
            st.tuples(st.sampled_from("zab"), children), min_size=1, unique_by=lambda p: p[0]
        )
        return pairs.map(lambda p: spaces.Dict(sorted(p) if sort_keys else p))

    return st.recursive(
        leaves,
        lambda c: dicts(c) | st.lists(c, min_size=1, max_size=3).map(spaces.Tuple),
        max_leaves=4,
    )


observation_spaces = nested(
    st.one_of(
        st.builds(spaces.Discrete, sizes, start=st.integers(-1, 1)),
        st.sampled_from([[2, 3], [[2, 1], [3, 2]]]).map(spaces.MultiDiscrete),
        st.builds(spaces.MultiBinary, sizes),
        st.builds(
            lambda shape, dtype: spaces.Box(0, 9, shape, dtype),
            st.sampled_from([(), (3,), (2, 2), (128,), (3, 3, 1)]),
            st.sampled_from([np.float32, np.float64, np.uint8, np.int64]),
        ),
    ),
    sort_keys=False,
)
action_spaces = nested(
    st.one_of(
        st.builds(spaces.Discrete, sizes),
        st.lists(sizes, min_size=2, max_size=3).map(spaces.MultiDiscrete),
        sizes.map(lambda n: spaces.Box(-1, 1, (n,))),
    ),
    sort_keys=True,
)


def in_space_order(space, value):
    if isinstance(space, spaces.Dict):
        return OrderedDict((k, in_space_order(s, value[k])) for k, s in space.items())
    if isinstance(space, spaces.Tuple):
        return tuple(in_space_order(s, v) for s, v in zip(space, value, strict=True))
    return value


@given(observation_spaces)
def test_preprocessing(space):
    space.seed(0)
    obs = in_space_order(space, space.sample())
    old, new = preprocessors.get_preprocessor(space)(space), ported.get_preprocessor(space)(space)
    assert (new.shape, new.size, new.observation_space) == (
        old.shape,
        old.size,
        old.observation_space,
    )
    assert hasattr(new.observation_space, "original_space") == hasattr(
        old.observation_space, "original_space"
    )
    expected = np.asarray(old.transform(obs))
    expected = expected.astype(np.float32) if expected.dtype == np.float64 else expected
    np.testing.assert_array_equal(new.transform(obs), expected, strict=True)
    flat = torch.as_tensor(expected)[None]
    torch.testing.assert_close(
        ported.restore_original_dimensions(flat, new.observation_space),
        modelv2.restore_original_dimensions(flat, old.observation_space, "torch"),
    )


def assert_same_network(old_class, new_class, space, num_outputs, config):
    """Equal from the same seed: the same keys, initial weights, outputs and values."""
    built = []
    for cls in (old_class, new_class):
        torch.manual_seed(0)
        built.append(cls(space, spaces.Discrete(2), num_outputs, dict(config), "net"))
    old, new = built
    assert list(new.state_dict()) == list(old.state_dict())
    torch.testing.assert_close(new.state_dict(), old.state_dict())
    assert new.num_outputs == old.num_outputs
    batch = {"obs": torch.rand(3, *space.shape)}
    try:
        expected = old(batch)[0]
    except (AttributeError, RuntimeError):
        assume(False)  # A combination that the old class could not run either.
    torch.testing.assert_close(new(batch)[0], expected)
    try:
        values = old.value_function()
    except (IndexError, RuntimeError):
        return
    torch.testing.assert_close(new.value_function(), values)


common_options = {
    "post_fcnet_hiddens": st.lists(sizes, max_size=2),
    "post_fcnet_activation": activations,
    "no_final_linear": st.booleans(),
    "vf_share_layers": st.booleans(),
}


@pytest.mark.parametrize("num_outputs", [None, 4])
@given(
    config=st.fixed_dictionaries(
        {"fcnet_hiddens": st.lists(sizes, max_size=3), "fcnet_activation": activations},
        optional={**common_options, "free_log_std": st.booleans()},
    )
)
def test_dense_network(config, num_outputs):
    assume(num_outputs or not config.get("free_log_std"))
    space = spaces.Box(0, 1, (2, 3))
    assert_same_network(
        fcnet.FullyConnectedNetwork, ported.FullyConnectedNetwork, space, num_outputs, config
    )


@pytest.mark.parametrize("num_outputs", [None, 4])
@given(config=st.fixed_dictionaries({**common_options, "conv_activation": activations}))
def test_vision_network(config, num_outputs):
    space = spaces.Box(0, 1, (10, 10, 2))
    assert_same_network(visionnet.VisionNetwork, ported.VisionNetwork, space, num_outputs, config)


@given(
    st.tuples(st.integers(1, 30), st.integers(1, 30)),
    sizes | st.tuples(sizes, sizes),
    sizes | st.tuples(sizes, sizes),
)
def test_same_padding(size, kernel, stride):
    assert ported.same_padding(size, kernel, stride) == misc.same_padding(size, kernel, stride)


@pytest.mark.parametrize("side", [10, 42, 64, 84, 96])
def test_default_filters(side):
    assert ported.get_filter_config((side, side, 3)) == utils.get_filter_config((side, side, 3))


@pytest.mark.parametrize("shift", [0, -1, "-3:0", "-6:-1:2", [-4, -1]])
def test_view_shifts(shift):
    assert list(ported.ViewRequirement(shift=shift).shift_arr) == list(
        ViewRequirement(shift=shift).shift_arr
    )


def test_model_defaults():
    placeholders = {"lstm_use_prev_action_reward", "_use_default_native_models"}
    assert {k: v for k, v in ported.MODEL_DEFAULTS.items() if k not in placeholders} == {
        k: v for k, v in catalog.MODEL_DEFAULTS.items() if k not in placeholders
    }


@given(action_spaces)
def test_distribution(space):
    old_class, width = catalog.ModelCatalog.get_action_dist(space, {}, framework="torch")
    new_class = ActionDistribution.for_space(space)
    assert new_class.required_input_dim() == width
    torch.manual_seed(0)
    first, second = torch.randn(2, 6, width)
    old, new = old_class(first, None), new_class.from_logits(first.reshape(2, 3, width))
    actions = new.sample()
    rows = tree.map_structure(lambda x: x.flatten(0, 1), actions)
    torch.testing.assert_close(new.logp(actions).flatten(), old.logp(rows))
    torch.testing.assert_close(new.entropy().flatten(), old.entropy())
    other = new_class.from_logits(second.reshape(2, 3, width))
    torch.testing.assert_close(
        new.kl(other).flatten(), old.kl(old_class(second, None)), rtol=1e-4, atol=1e-4
    )
    greedy = tree.map_structure(lambda x: x.flatten(0, 1), new.to_deterministic().sample())
    torch.testing.assert_close(tree.flatten(greedy), tree.flatten(old.deterministic_sample()))


def test_samples_follow_the_probabilities():
    torch.manual_seed(0)
    probabilities = torch.tensor([0.1, 0.0, 0.6, 0.3])
    distribution = ActionDistribution.for_space(spaces.Discrete(4))
    drawn = distribution.from_logits(probabilities.log().expand(20_000, 4)).sample()
    torch.testing.assert_close(drawn.bincount() / 20_000, probabilities, atol=0.015, rtol=0)


def test_name_tables_match_the_installed_packages():
    class Legacy(RecurrentNetwork, torch.nn.Module):
        def __init__(self, *args):
            torch.nn.Module.__init__(self)
            super().__init__(*args)

    box, two = spaces.Box(0, 1, (2,)), spaces.Discrete(2)
    legacy = Legacy(box, two, 2, {}, "net")
    port = ported.PortedRecurrentModule(observation_space=box, action_space=two)
    added = {
        n for n in set(dir(port)) - set(dir(legacy)) if not n.startswith(("__", "_abc", "legacy_"))
    }
    assert added <= names.RLMODULE_NAMES
    methods = {n for n in dir(legacy) if n[0].islower() and callable(getattr(legacy, n))}
    assert methods <= names.INHERITED_METHODS
    assert set(dir(legacy)) - set(dir(port)) == {"import_from_h5"}
    for name in ported.__all__:
        if not name.startswith(("Ported", "BuiltIn")):
            old = {new: f"ModelCatalog.{x}" for x, new in old_stack._CATALOG.items() if new in x}
            assert old_stack.replacement(f"ray.rllib.models.{old.get(name, name)}") == name
