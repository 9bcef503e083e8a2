"""Ports under RLlib's real algorithms."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.rllib.core.rl_module.rl_module import RLModule

from rlmodule_rnn import configure
from tests.support.rl import BOX, THREE, on_learners, ported_spec, small_config, train_and_check

pytestmark = pytest.mark.usefixtures("local_ray")

MASKED = Dict(action_mask=Box(0, 1, (3,)), x=BOX)
MIXED = Tuple([Discrete(2), Box(-1, 1, (2,))])
ACTIONS = {
    "Discrete": THREE,
    "MultiDiscrete": MultiDiscrete([2, 3]),
    "Box": Box(-2, 2, (2,)),
    "Tuple": MIXED,
    "Dict": Dict(move=Discrete(2), aim=Dict(x=Box(0, 1, (1,)), y=MultiDiscrete([2, 2]))),
}


@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA"])
@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.slow
def test_trains_with_each_action_space(algorithm, actions):
    spec = ported_spec("recurrent.Tutorial")
    train_and_check(small_config(algorithm, spec, BOX, ACTIONS[actions], lr=1e-3))


@pytest.mark.parametrize("actions", [Box(1, 3, (2,), np.int32), Box(-1, 1, ())])
def test_action_spaces_that_only_the_old_stack_took(actions):
    train_and_check(small_config("PPO", ported_spec("recurrent.Tutorial"), BOX, actions))


@pytest.mark.parametrize(
    ("name", "obs_space", "action_space", "options"),
    [
        ("recurrent.Tutorial", BOX, THREE, {"max_seq_len": 1}),
        ("recurrent.TimeMajor", BOX, THREE, {"_time_major": True}),
        ("recurrent.Cell", Discrete(3), THREE, {}),
        ("recurrent.FirstRowOnly", BOX, THREE, {}),
        ("recurrent.ForgetsOnSequences", BOX, THREE, {}),
        ("recurrent.LayerFirstState", BOX, THREE, {}),
        ("recurrent.Counter", BOX, THREE, {}),
        ("recurrent.Positioned", BOX, THREE, {}),
        ("recurrent.KeepsALog", BOX, THREE, {}),
        ("recurrent.RandomStart", BOX, THREE, {}),
        ("recurrent.DummyState", BOX, THREE, {}),
        ("constructors.FromRay08", BOX, THREE, {}),
        ("constructors.Squatter", BOX, THREE, {}),
        ("nested.BuildsLate", BOX, THREE, {}),
        ("nested.Wrapper", BOX, THREE, {}),
        ("family.leaves.ScaledLeaf", BOX, THREE, {}),
        ("views.Stacker", Dict(a=Discrete(2), b=BOX), THREE, {}),
        ("views.Recaller", Discrete(3, start=1), MIXED, {}),
    ],
)
def test_training_agrees_with_rollouts(name, obs_space, action_space, options):
    config = small_config("PPO", ported_spec(name, **options), obs_space, action_space)
    train_and_check(configure(config))


@pytest.mark.filterwarnings("ignore:.*gave NaN")
@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA"])
@pytest.mark.parametrize("name", ["masked.MaskedLstm", "masked.SoftmaxMask"])
def test_empty_masks_of_padding_and_final_steps_do_not_stop_learning(algorithm, name):
    train_and_check(configure(small_config(algorithm, ported_spec(name), MASKED, THREE, lr=1e-3)))


def test_checkpoint_restores_a_model_whose_constructor_edits_its_config(tmp_path):
    spec = ported_spec("constructors.OldOptions", custom_options={"width": 5})
    algo = configure(small_config("APPO", spec, lr=1e-2)).build_algo()
    algo.train()
    algo.save_to_path(tmp_path)
    algo.stop()
    module = RLModule.from_checkpoint(tmp_path / "learner_group/learner/rl_module/default_policy")
    restored = Algorithm.from_checkpoint(str(tmp_path))
    try:
        (learned,) = on_learners(restored, lambda learner: learner.module["default_policy"])
        batch = {"obs": torch.randn(2, 4)}
        expected = module.forward_inference(batch)["action_dist_inputs"]
        assert torch.equal(learned.forward_inference(batch)["action_dist_inputs"], expected)
        assert torch.equal(
            learned.forward_target(batch)["target_network_action_dist_inputs"], expected
        )
    finally:
        restored.stop()


def test_history_without_configure_is_an_error():
    algo = small_config("PPO", ported_spec("views.Recaller"), Discrete(3), MIXED).build_algo()
    with pytest.raises(ValueError, match="configure"):
        algo.train()
    algo.stop()


def test_configure_twice_changes_nothing_and_keeps_the_users_connectors():
    config = small_config("APPO", ported_spec("recurrent.Tutorial"), Dict(a=BOX))
    config.env_runners(env_to_module_connector=lambda env: FlattenObservations())
    once = dict(vars(configure(config)))
    assert dict(vars(configure(config))) == once
    train_and_check(config)


def test_configure_keeps_appos_old_default_of_shared_value_layers():
    def shared(config):
        return configure(config).get_rl_module_spec().model_config["vf_share_layers"]

    assert shared(small_config("APPO", ported_spec("masked.SoftmaxMask")))
    assert not shared(
        small_config("APPO", ported_spec("masked.SoftmaxMask", vf_share_layers=False))
    )
    assert not shared(small_config("PPO", ported_spec("masked.SoftmaxMask")))


def test_configure_passes_on_the_old_switches_and_refuses_an_ignored_model_dict():
    config = small_config(
        "PPO", ported_spec("constructors.RawObs"), Dict(kind=THREE, x=Box(0, 1, (2,)))
    )
    train_and_check(configure(config.experimental(_disable_preprocessor_api=True)))
    with pytest.raises(ValueError, match="`lstm_cell_size` is set in"):
        configure(config.training(model={"lstm_cell_size": 3, "max_seq_len": 5}))


def test_configure_refuses_with_the_fix():
    spec = ported_spec("recurrent.Tutorial")
    with pytest.raises(TypeError, match="update_from_dict"):
        configure({})
    with pytest.raises(ValueError, match="episode_lookback_horizon"):
        configure(small_config("PPO", spec).env_runners(episode_lookback_horizon=0))
    with pytest.raises(ValueError, match="ClipReward"):
        configure(small_config("PPO", spec).environment(clip_rewards=(-1, 2)))
    with pytest.raises(ValueError, match="api_stack"):
        configure(small_config("PPO", spec).api_stack(False, False))
