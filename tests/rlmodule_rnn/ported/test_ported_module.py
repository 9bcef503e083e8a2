"""PortedModule, called directly."""

import copy

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.spaces.repeated import Repeated

from rlmodule_rnn.ported import PortedModule, ViewRequirement
from rlmodule_rnn.ported.adapter.unroll import at_once, row_by_row, step_by_step
from tests.support.rl import BOX, THREE, ported, ported_spec

pytestmark = pytest.mark.usefixtures("zoo")


def build(name, obs_space=BOX, action_space=THREE, **options):
    return ported_spec(name, obs_space, action_space, **options).build()


def sequences(module, rows=3, steps=5):
    state = {k: v.expand(rows, *v.shape).clone() for k, v in module.get_initial_state().items()}
    return {"obs": torch.randn(rows, steps, 4), "state_in": state}


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("Tutorial", {}, at_once),
        ("LayerFirstState", {}, at_once),
        ("Counter", {}, at_once),
        ("Dropper", {}, at_once),
        ("Cell", {}, step_by_step),
        ("Noisy", {}, step_by_step),
        ("ForgetsOnSequences", {}, step_by_step),
        ("StartsSilent", {}, step_by_step),
        ("FirstRowOnly", {}, row_by_row),
    ],
)
@pytest.mark.parametrize("scale", [1, 0])
def test_fastest_faithful_way_is_chosen_even_from_constant_observations(
    name, options, expected, scale
):
    module = build(f"recurrent.{name}", **options)
    batch = sequences(module)
    weights, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    module.forward_inference({**batch, "obs": batch["obs"] * scale})
    assert module._boundary.unrolls == {5: expected}
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert name == "Noisy" or torch.equal(torch.get_rng_state(), random_state)


def test_fault_that_only_a_rare_observation_shows_is_caught_before_training():
    module = build("recurrent.ClearsOnAFlag")
    batch = sequences(module)
    batch["obs"].clamp_(max=0.9)
    module.compute_values(batch)
    assert module._boundary.unrolls == {5: at_once}
    batch["obs"][1, 3, 0] = 1.0
    module.compute_values(batch)
    assert module._boundary.unrolls == {5: step_by_step}


def test_target_network_of_a_model_that_cannot_be_deep_copied():
    module = build("recurrent.KeepsALog")
    module.make_target_networks()
    ((_, target),) = module.get_target_network_pairs()
    assert target.lock is module.lock
    assert target.pi.weight is not module.pi.weight


def test_is_a_real_rlmodule_with_its_methods_in_the_users_code():
    module = build("recurrent.Tutorial")
    assert isinstance(module, TorchRLModule)
    assert {"setup", "_forward", "compute_values", "get_initial_state"} <= vars(type(module)).keys()
    assert module(sequences(module))["action_dist_inputs"].shape == (3, 5, 3)


def test_batch_is_not_changed_by_a_model_that_edits_its_input():
    module = build("nested.Darkener", Box(0, 255, (10, 10, 3), "uint8"))
    batch = {"obs": torch.full((2, 10, 10, 3), 200, dtype=torch.uint8)}
    module.forward_train(batch)
    module.compute_values(batch)
    assert list(batch) == ["obs"]
    assert (batch["obs"] == 200).all()


def test_values_for_advantages_are_taken_in_eval_mode():
    module = build("recurrent.Dropper").train()
    batch = sequences(module)
    assert torch.equal(module.compute_values(batch), module.compute_values(batch))
    assert module.training


def test_renamed_layer_keeps_its_key():
    module = build("constructors.Squatter")
    assert "compute_values.weight" in module.state_dict()
    assert module.action_space == THREE
    assert module.compute_values({"obs": torch.zeros(2, 4)}).shape == (2,)


def test_attribute_error_in_the_constructor_arrives_as_itself():
    class Typo(PortedModule):
        def __init__(self, obs_space, *args):
            obs_space.shap  # noqa: B018

    with pytest.raises(AttributeError, match="'Box' object has no attribute 'shap'"):
        RLModuleSpec(Typo, BOX, THREE).build()


def test_wrong_weights_are_refused():
    module = build("recurrent.Cell")
    with pytest.raises(ValueError, match=r"Missing: \['cell.bias_hh"):
        module.set_state(build("recurrent.Tutorial").get_state())


@pytest.mark.parametrize(
    ("obs_space", "action_space", "options", "words"),
    [
        (Repeated(BOX, 3), THREE, {}, "Repeated"),
        (Box(0, 255, (210, 160, 3), "uint8"), THREE, {}, "resized"),
        (BOX, THREE, {"use_lstm": True}, "use_lstm"),
        (BOX, THREE, {"custom_preprocessor": "mine"}, "ObservationWrapper"),
        (BOX, BOX, {"custom_action_dist": "beta"}, "no ported distribution"),
    ],
)
def test_what_a_port_cannot_honour_is_refused(obs_space, action_space, options, words):
    with pytest.raises(ValueError, match=words):
        build("recurrent.Cell", obs_space, action_space, **options)


def test_what_is_dropped_is_never_dropped_silently():
    class Regularised(ported("recurrent.Cell")):
        def custom_loss(self, policy_loss, loss_inputs):
            return [2 * loss for loss in policy_loss]

    module = RLModuleSpec(Regularised, BOX, THREE).build()
    batch = SampleBatch(obs=torch.zeros(1, 1, *BOX.shape))
    batch["state_in"] = {key: x[None] for key, x in module.get_initial_state().items()}
    with pytest.warns(UserWarning, match="never calls Regularised.custom_loss"):
        module.forward_train(batch)
    with pytest.warns(UserWarning, match="no ported distribution"):
        build("recurrent.Cell", custom_action_dist="mine")
    with pytest.warns(UserWarning, match="not sorted"):
        build("recurrent.Cell", Dict([("z", Discrete(2)), ("a", Discrete(2))]))


def test_window_of_states_with_gaps_is_refused():
    class Transformer(ported("recurrent.Cell")):
        def setup(self):
            super().setup()
            self.view_requirements["state_in_0"] = ViewRequirement("state_out_0", shift=[-5, -1])

    with pytest.raises(ValueError, match="only the latest ones"):
        RLModuleSpec(Transformer, BOX, THREE).build()


def test_nan_on_a_trained_step_is_an_error():
    module = build("masked.SoftmaxMask", Dict(action_mask=Box(0, 1, (3,)), x=BOX))
    obs = {"action_mask": torch.tensor([[1.0, 1, 0], [0, 0, 0]]), "x": torch.ones(2, 4)}
    with pytest.raises(ValueError, match="NaN on a step that is trained on"):
        module.forward_train({"obs": obs, "loss_mask": torch.tensor([True, True])})
    final = {"obs": obs, "loss_mask": torch.tensor([True, False])}
    true_value = module.compute_values({"obs": {**obs, "action_mask": torch.ones(2, 3)}})
    assert torch.equal(module.compute_values(final), true_value)


def test_empty_mask_without_a_loss_mask_spoils_no_gradient():
    module = build("masked.SoftmaxMask", Dict(action_mask=Box(0, 1, (3,)), x=BOX))
    obs = {"action_mask": torch.tensor([[1.0, 1, 1], [0, 0, 0]]), "x": torch.ones(2, 4)}
    with pytest.warns(UserWarning, match="gave NaN"):
        module.forward_train({"obs": obs})["action_dist_inputs"][0, 0].backward()
    assert module.net._logits._model[0].weight.grad.isfinite().all()


def test_bad_batches_name_the_cause():
    module = build("recurrent.Tutorial")
    with pytest.raises(ValueError, match="state_in"):
        module.forward_inference({"obs": torch.zeros(1, 1, 4)})
    with pytest.raises(ValueError, match="raw observations"):
        module.forward_inference({**sequences(module), "obs": torch.zeros(3, 5, 7)})
