"""The options of `recurrent_spec`, and its module called directly."""

import numpy as np
import pytest
import torch
from custom_core import LeakyIntegrator
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from torch import nn

from rlmodule_rnn import configure, recurrent_spec
from rlmodule_rnn.connectors.filters import NormalizeObservations
from rlmodule_rnn.modules.history import HISTORY
from tests.support.cli import FIXTURES
from tests.support.rl import BOX, THREE, batch_for, built, small_config


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"hiden_size": 3}, "Did you mean `hidden_size`"),
        ({"use_attention": True}, 'core="attention"'),
        ({"lstm_use_prev_action": True}, "prev_action=True"),
        ({"core": "ltsm"}, "Did you mean 'lstm'"),
        ({"core": nn.Linear}, "initial_state"),
        ({"hidden_size": 0}, "positive integer"),
        ({"core": LeakyIntegrator, "num_layers": 2}, "no parameter `num_layers`"),
        ({"num_layers": True}, "positive integer"),
        ({"prev_action": "no"}, "True or False"),
        ({"fcnet_hiddens": 64}, "a list"),
        ({"fcnet_activation": "tan"}, "one of"),
        ({"conv_filters": [[16, 3]]}, "channels, kernel, stride"),
        ({"core": "attention", "core_options": {"memory": 3}}, "window.*unexpected keyword"),
    ],
)
def test_bad_option_is_refused_at_once(options, words):
    with pytest.raises(ValueError, match=words):
        recurrent_spec(**options)


def test_a_search_space_outside_tune_is_refused_when_it_is_built():
    with pytest.raises(ValueError, match="needs Tune"):
        built(hidden_size={"grid_search": [4, 8]})


@pytest.mark.parametrize(
    ("obs_space", "action_space", "options", "words"),
    [
        (Text(3), THREE, {}, "no encoder"),
        (BOX, Box(0, 3, (2,), np.int32), {}, "MultiDiscrete"),
        (BOX, THREE, {"free_log_std": True}, "Box actions"),
    ],
)
def test_unsupported_space_is_refused(obs_space, action_space, options, words):
    with pytest.raises(ValueError, match=words):
        built(obs_space, action_space, **options)


def test_spec_is_plain_and_the_algorithms_model_config_fills_it_in():
    config = PPOConfig().rl_module(
        rl_module_spec=recurrent_spec(hidden_size=4), model_config={"max_seq_len": 7}
    )
    spec = configure(config).get_rl_module_spec(spaces={"default_policy": (BOX, THREE)})
    assert type(spec) is RLModuleSpec
    assert spec.build().model_config["max_seq_len"] == 7
    with pytest.raises(ValueError, match='core="attention"'):
        configure(config.rl_module(model_config={"use_attention": True}))


@pytest.mark.parametrize("option", ["prev_action", "prev_reward", "normalize_observations"])
def test_option_that_needs_configure_names_it(option):
    runner = SingleAgentEnvRunner(config=small_config("PPO", recurrent_spec(**{option: True})))
    with pytest.raises(ValueError, match=f"{option}.*configure"):
        runner.sample(num_timesteps=3)


def test_previous_action_and_reward_are_those_of_the_step_before():
    config = configure(
        small_config("PPO", recurrent_spec(hidden_size=4, prev_action=True, prev_reward=True))
    )
    runner, earlier = SingleAgentEnvRunner(config=config), {}
    for episode in (e for _ in range(6) for e in runner.sample(num_timesteps=10)):
        actions, rewards = earlier.get(episode.id_, ([0], [0.0]))
        actions, rewards = (
            [actions[-1], *episode.get_actions()],
            [rewards[-1], *episode.get_rewards()],
        )
        earlier[episode.id_] = actions, rewards
        stored = episode.get_extra_model_outputs(HISTORY)
        np.testing.assert_array_equal(stored["actions_0"][:, 0], actions[:-1])
        np.testing.assert_allclose(stored["rewards"][:, 0], rewards[:-1], rtol=1e-6)


@pytest.mark.parametrize("how", ["option", "observation_filter"])
def test_normalisation_rescales_boxes_and_leaves_masks_and_images(how):
    space = Dict(
        action_mask=Box(0, 1, (3,)),
        far=Box(900, 1000, (2,), np.int64),
        image=Box(9, 255, (8, 8), np.uint8),
    )
    config = small_config(
        "PPO",
        recurrent_spec(
            hidden_size=4, **({"normalize_observations": True} if how == "option" else {})
        ),
        space,
    )
    if how == "observation_filter":
        config.env_runners(observation_filter="MeanStdFilter")
    episodes = SingleAgentEnvRunner(config=configure(config)).sample(num_timesteps=600)
    seen = {key: np.concatenate([e.get_observations()[key] for e in episodes]) for key in space}
    assert abs(seen["far"].mean()) < 0.2
    assert abs(seen["far"].std() - 1) < 0.2
    assert set(seen["action_mask"].ravel()) == {0, 1}
    assert seen["image"].min() >= 9


@given(st.lists(st.lists(st.floats(-100, 100), max_size=6), min_size=1, max_size=3))
def test_statistics_of_several_runners_merge_to_those_of_all_data(data):
    central, runners = NormalizeObservations(), [NormalizeObservations() for _ in data]
    for half in (slice(0, 3), slice(3, None)):
        for runner, values in zip(runners, data, strict=True):
            for value in values[half]:
                runner.standardise("x", [value])
        merged = central.merge_states([runner.get_state() for runner in runners] * 2)
        for runner in runners:
            runner.set_state(merged)
    everything = np.array([*(v for values in data for v in values), 200.0, 300.0])
    runners[0].standardise("x", [200.0])
    expected = (300 - everything.mean()) / everything.std(ddof=1)
    assert runners[0].standardise("x", [300.0])[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("space", "options", "convolved"),
    [
        (Box(0, 255, (84, 84, 4), np.uint8), {}, 4),
        (Box(0, 255, (3, 20, 30), np.uint8), {}, 3),
        (Box(0, 255, (17, 9), np.uint8), {}, 1),
        (Box(0, 1, (3, 3, 2), np.uint8), {}, None),
        (Box(0, 1, (9, 9, 2)), {}, None),
        (Box(0, 1, (9, 9, 2)), {"conv_filters": [[4, [3, 2], 2], [4, 2, 1]]}, 2),
    ],
)
def test_images_go_through_convolutions(space, options, convolved):
    module = built(space, **options)
    channels = [layer.in_channels for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    assert next(iter(channels), None) == convolved
    assert module.forward_train(batch_for(module, 2, 3))["action_dist_inputs"].shape == (2, 3, 3)


def test_free_log_std_lands_on_the_spreads_only():
    module = built(BOX, Tuple([Box(-1, 1, (2,)), Discrete(2), Box(-1, 1, ())]), free_log_std=True)
    module.pi.log_std.data = torch.tensor([5.0, 6.0, 99.0])
    inputs = module.forward_train(batch_for(module, 2, 3))["action_dist_inputs"]
    assert (inputs[..., [2, 3, 7]] == torch.tensor([5, 6, 20])).all()
    assert inputs[..., [0, 1, 4, 5, 6]].abs().max() < 1


@pytest.mark.parametrize("core", ["gru", "none"])
@pytest.mark.parametrize("shared", [True, False])
def test_critic_and_inference_only_copy(core, shared):
    full = built(core=core, vf_share_layers=shared)
    light = built(core=core, vf_share_layers=shared, inference_only=True)
    light.set_state(full.get_state(inference_only=True))
    batch = batch_for(full, 2, 3)
    torch.testing.assert_close(light.forward_inference(batch), full.forward_inference(batch))
    assert len(light.state_dict()) < len(full.state_dict())
    values = full.compute_values(batch)
    torch.testing.assert_close(
        full.compute_values(batch, full.forward_train(batch)["embeddings"]), values
    )
    values.sum().backward()
    assert (next(full.actor.parameters()).grad is not None) == shared


def test_mask_alone_is_an_observation():
    module = built(Dict(action_mask=MultiBinary(3)))
    assert module.compute_values(batch_for(module, 4, 5)).std() > 0


def test_core_that_misplaces_its_state_is_named():
    class LayersFirst(nn.GRU):
        def __init__(self, *sizes):
            super().__init__(*sizes, batch_first=True)

        def initial_state(self):
            return {"h": torch.zeros(1, self.hidden_size)}

        def forward(self, x, state):
            y, h = super().forward(x, state["h"].transpose(0, 1))
            return y, {"h": h}

    module = built(core=LayersFirst)
    module.forward_inference(batch_for(module, 1, 1))
    with pytest.raises(ValueError, match="LayersFirst took state"):
        module.forward_inference(batch_for(module, 3, 1))


def test_stored_checkpoint_still_gives_its_outputs():
    folder = FIXTURES / "module_checkpoints"
    for core, (batch, expected) in torch.load(folder / "outputs.pt").items():
        module = RLModule.from_checkpoint(folder / core)
        # The file holds each trunk's state apart.
        for columns, key in ((batch, "state_in"), (expected, "state_out")):
            if module.is_stateful():
                columns[key] = module.state_layout.pack(columns[key])
        torch.testing.assert_close(module.forward_train(batch), expected)
    for name, (batch, expected) in torch.load(folder / "rollouts.pt").items():
        module = RLModule.from_checkpoint(folder / name)
        torch.testing.assert_close(module.forward_inference(batch), expected)
