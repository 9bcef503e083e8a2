"""Set-ups of the library that would train another model than was meant either work or say so."""

import pickle
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule

from rlmodule_rnn import ActionMaskWrapper, Agent, configure, recurrent_sac_spec, recurrent_spec
from rlmodule_rnn._util.statistics import RunningFilter
from rlmodule_rnn.ported import BuiltInModel
from tests.support.fast import runner_for
from tests.support.rl import BOX, THREE, batch_for, built

pytestmark = pytest.mark.usefixtures("local_ray")


class Glitch(gymnasium.Env):
    """Its third observation has the given number."""

    observation_space = Dict(a=BOX, b=Tuple([BOX, BOX]), action_mask=MultiBinary(3))
    action_space = THREE

    def __init__(self, config):
        self.number = config.get("number", 0)

    def reset(self, *, seed=None, options=None):
        self.t = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.t += 1
        obs = self.observation_space.sample()
        obs["b"][1][2] = self.number if self.t == 2 else 0
        return obs, 0.0, self.t == 5, False, {}


def config_with(spec, number=0, **runners):
    config = PPOConfig().environment(
        Glitch, env_config={"number": number}, disable_env_checking=True
    )
    return config.env_runners(num_env_runners=0, **runners).rl_module(rl_module_spec=spec)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("number", [np.nan, -np.inf])
@pytest.mark.parametrize("kind", ["plain", "normalized", "filtered port"])
def test_observation_that_is_not_finite_is_named(kind, number, fast):
    config = config_with(
        recurrent_spec(hidden_size=4, normalize_observations=kind != "plain"), number
    )
    if kind == "filtered port":
        spec = RLModuleSpec(BuiltInModel, model_config={"fcnet_hiddens": [4]})
        config = config_with(spec, number, observation_filter="MeanStdFilter")
    runner = runner_for(config, fast)
    with pytest.raises(ValueError, match=r"observation\['b'\]\[1\] holds NaN"):
        runner.sample(num_timesteps=5)
    filters = [c for c in runner._env_to_module.connectors if isinstance(c, RunningFilter)]
    moments = [one for c in filters for one in c.totals.values()]
    assert bool(moments) == (kind != "plain")
    assert all(one.count == 2 and np.isfinite(one.spread).all() for one in moments)


def test_large_numbers_are_finite():
    module = built(core="none")
    assert module.forward_inference({"obs": torch.full((1, 4), 3e38)})


@pytest.mark.parametrize(
    ("model_config", "words"),
    [
        ({"core": "lstm"}, "would always win"),
        ({"core": tune.grid_search(["gru", "lstm"])}, "would always win"),
        ({"hiden_size": 8}, "Did you mean `hidden_size`"),
        (DefaultModelConfig(lstm_cell_size=8), "Did you mean `hidden_size`"),
    ],
)
def test_option_that_would_be_ignored_is_refused(model_config, words):
    with pytest.raises(ValueError, match=words):
        configure(config_with(recurrent_spec(core="gru")).rl_module(model_config=model_config))


def test_shared_option_may_repeat_a_spec_or_serve_some_of_them():
    configure(config_with(recurrent_spec(core="gru")).rl_module(model_config={"core": "gru"}))
    specs = {"a": recurrent_spec(hidden_size=4), "b": recurrent_spec()}
    config = config_with(MultiRLModuleSpec(rl_module_specs=specs))
    config.multi_agent(policies=set(specs)).rl_module(model_config={"hidden_size": 8, "mine": 1})
    with pytest.warns(UserWarning, match="`mine` in `model_config` is no option"):
        configure(config)


@pytest.mark.parametrize(
    ("key", "options", "is_suspect"),
    [
        *((key, {}, True) for key in ("action_masks", "ActionMask", "mask", "avail_actions")),
        ("mask", {"mask_key": None}, False),
        ("mask", {"mask_key": "mask"}, False),
        ("enemy_mask", {}, False),
        ("last_actions", {}, False),
    ],
)
def test_key_that_looks_like_the_mask(key, options, is_suspect):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        built(Dict({"x": BOX, key: MultiBinary(3)}), **options)
    assert any(f"mask_key={key!r}" in str(one.message) for one in seen) == is_suspect


class Mine(TorchRLModule):
    pass


def test_filters_and_masks_outside_the_specs():
    port = RLModuleSpec(BuiltInModel, model_config={"fcnet_hiddens": [4]})
    with pytest.warns(UserWarning, match="also rescales the mask 'action_mask'"):
        runner_for(config_with(port, observation_filter="MeanStdFilter"), fast=True)
    with pytest.raises(ValueError, match="rescales its mask 'action_mask'"):
        runner_for(config_with(RLModuleSpec(Mine), observation_filter="MeanStdFilter"), fast=True)
    with pytest.raises(ValueError, match="only with the library's specs"):
        configure(config_with(RLModuleSpec(Mine, model_config={"normalize_observations": True})))


def test_old_stack_after_configure():
    config = configure(config_with(recurrent_spec(hidden_size=4)))
    config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    with pytest.raises(ValueError, match="api_stack"):
        config.build_algo()


class ShiftedLogits(recurrent_spec().module_class):
    def masked(self, logits, batch):
        return super().masked(logits, batch) + torch.arange(3)


class DoubledFeatures(recurrent_spec().module_class):
    def run_trunks(self, batch, *names):
        features, states = super().run_trunks(batch, *names)
        return [2 * x for x in features], states


@pytest.mark.parametrize("cls", [ShiftedLogits, DoubledFeatures])
def test_override_holds_in_rollouts(cls):
    module = RLModuleSpec(cls, BOX, THREE, model_config={"hidden_size": 4}).build()
    batch = batch_for(module, 2, 1)
    acting, training = module.forward_exploration(batch), module.forward_train(batch)
    torch.testing.assert_close(acting["action_dist_inputs"], training["action_dist_inputs"])


def test_initial_state_that_cannot_learn():
    class Core(torch.nn.Module):
        def __init__(self, input_size, hidden_size):
            super().__init__()
            self.start = torch.nn.Parameter(torch.ones(hidden_size))

        def initial_state(self):
            return {"h": self.start.tanh()}

    with pytest.warns(UserWarning, match="cannot be learned"):
        built(core=Core)


@pytest.mark.parametrize("kind", [recurrent_spec, recurrent_sac_spec])
def test_agent_can_be_pickled(kind):
    agent, obs = Agent(built(action_space=Box(-1, 1, (2,)), kind=kind)), BOX.sample()
    agent.act(obs)
    copy = pickle.loads(pickle.dumps(agent))
    assert np.array_equal(copy.act(obs), agent.act(obs))


@pytest.mark.parametrize(
    ("actions", "mask", "expected"),
    [
        (MultiBinary(2), lambda: [0, 1], [1, 0, 1, 1]),
        (Tuple([Discrete(2), BOX, THREE]), lambda: [1, 0, 0, 0, 1], [1, 0, 0, 0, 1]),
        (THREE, np.array([1, 0, 1]), [1, 0, 1]),
    ],
)
def test_wrapper_takes_each_form_of_mask(actions, mask, expected):
    env = gymnasium.make("CartPole-v1").unwrapped
    env.action_space, env.action_masks = actions, mask
    wrapped = ActionMaskWrapper(env)
    obs, _ = wrapped.reset()
    assert obs in wrapped.observation_space
    assert np.hstack(obs["action_mask"]).tolist() == expected
