"""Each symptom comes from the cause that the page gives, and goes with its fix.

The causes that have a code are also run by test_docs_codes.py.
"""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, flatten
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from recipes.central_critic import Signs
from torch import nn

from migrate.codes import RULES
from rlmodule_rnn import Agent, configure
from rlmodule_rnn.ported import PortedModule
from tests.support import snippets
from tests.support.docs import PAGES, old_policy, tiny
from tests.support.old_checkpoints import FILTER_SPACES, converted, old
from tests.support.rl import BOX, THREE, NoiseEnv, weights_of

PAGE = PAGES["docs/troubleshooting.md"]
MASKED = Dict(action_mask=MultiBinary(3), x=BOX)


def raises(words):
    assert words in PAGE
    return pytest.raises(Exception, check=lambda error: words in str(error))


def example(code, side):
    names = {}
    exec(snippets.completed(getattr(RULES[code], side)), names)
    return names["Net"]


class OneStep(TorchModelV2, nn.Module):
    def __init__(self, *args):
        nn.Module.__init__(self)
        super().__init__(*args)
        self.lstm = nn.LSTM(4, 64)

    def get_initial_state(self):
        return [torch.zeros(64)] * 2

    def forward(self, input_dict, state, seq_lens):
        y, state = self.lstm(input_dict["obs"][None], [x[None] for x in state])
        self.out = y[0]
        return self.out[:, :3], [x[0] for x in state]

    def value_function(self):
        return self.out[:, 3]


def test_hidden_batch_size():
    with raises("Input batch size 32 doesn't match hidden0 batch size 4"):
        old_policy(example("D105", "before"), BOX, THREE)
    with raises("Expected hidden[0] size (1, 32, 64), got [1, 4, 64]"):
        old_policy(OneStep, BOX, THREE)
    old_policy(example("D105", "after"), BOX, THREE)


def test_none_has_no_shape():
    class Counting(example("D103", "after")):
        def forward(self, input_dict, state, seq_lens):
            self.sequences = seq_lens.shape[0]
            return super().forward(input_dict, state, seq_lens)

    class Stateless(Counting):
        get_initial_state = TorchModelV2.get_initial_state

    with raises("'NoneType' object has no attribute 'shape'"):
        old_policy(Stateless, BOX, THREE)
    policy = old_policy(Counting, BOX, THREE)
    policy.get_policy = lambda: policy  # An algorithm hands these calls on to its policy.
    names = {"algo": policy, "obs": BOX.sample()}
    with raises("'NoneType' object has no attribute 'shape'"):
        exec(RULES["D201"].before, names)
    exec(RULES["D201"].after, names)
    assert names["action"] in THREE


class Plain(TorchRLModule, ValueFunctionAPI):
    """A module as people write one, with the faults that its config asks for."""

    def setup(self):
        self.gru, self.head = nn.GRU(4, 8, batch_first=True), nn.Linear(8, 4)
        self.action_dist_cls, self.seen = self.model_config.get("distribution"), []

    def get_initial_state(self):
        return {"h": torch.zeros(8)}

    def _forward(self, batch, **kwargs):
        self.seen.append(self.model_config.get("read", dict.get)(batch, "seq_lens"))
        y, h = self.gru(batch["obs"]["x"], batch["state_in"]["h"][None])
        out, mask = self.head(y), batch["obs"]["action_mask"].float()
        logits = self.model_config.get("mask", finite_mask)(out[..., 1:], mask, self)
        return {"action_dist_inputs": logits, "state_out": {"h": h[0]}, "embeddings": out}

    def compute_values(self, batch, embeddings=None):
        return (self._forward(batch)["embeddings"] if embeddings is None else embeddings)[..., 0]


def finite_mask(logits, mask, module):
    return logits.masked_fill(mask == 0, -1e9)


class Lenient(NoiseEnv):
    """Every action is legal at every step."""

    def observe(self, final):
        return {**super().observe(final), "action_mask": np.ones(3, np.int8)}

    def check(self, action):
        pass


def log_mask(logits, mask, module):
    return logits + torch.log(mask)


def one_update(env=Lenient, lr=1e-4, cls=Plain, **faults):
    """The learner's KL and module, and whether the layers under the logits moved."""
    spec = RLModuleSpec(cls, model_config={"max_seq_len": 7, **faults})
    config = PPOConfig().environment(env, env_config={"spaces": (MASKED, THREE)})
    algo = tiny(config).training(lr=lr, num_epochs=2).rl_module(rl_module_spec=spec).build_algo()
    try:
        module = algo.learner_group._learner.module["default_policy"]
        before = module.gru.weight_ih_l0.clone()
        kl = algo.train()["learners"]["default_policy"]["mean_kl_loss"]
        return kl, algo, not torch.equal(before, module.gru.weight_ih_l0)
    finally:
        algo.stop()


@pytest.fixture(scope="module")
def healthy(local_ray):
    return one_update()


def test_seq_lens_are_only_in_training(healthy):
    with raises("KeyError: 'seq_lens'".partition(" ")[2]):
        one_update(read=dict.__getitem__)
    _, algo, _ = healthy
    assert set(algo.get_module().seen) == {None}
    assert all(x is not None for x in algo.learner_group._learner.module["default_policy"].seen)


def test_policy_that_never_moves(healthy):
    kl, _, moved = one_update(mask=log_mask)
    assert (np.isfinite(kl), moved) == (True, False)
    assert (np.isfinite(healthy[0]), healthy[2]) == (True, True)


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize("container", [list, nn.ModuleList])
def test_layers_in_a_plain_list_never_move(container):
    class Listed(Plain):
        def setup(self):
            super().setup()
            self.layers = container([nn.Linear(3, 3)])
            self.first = self.layers[0].weight.detach().clone()

    _, algo, _ = one_update(cls=Listed, mask=lambda logits, mask, module: module.layers[0](logits))
    module = algo.learner_group._learner.module["default_policy"]
    assert torch.equal(module.layers[0].weight, module.first) == (container is list)


@pytest.mark.usefixtures("local_ray")
def test_kl_is_infinite_where_training_masks_more():
    def stale(logits, mask, module):
        return finite_mask(logits, mask * torch.tensor([1, 1, module.seen[-1] is None]), module)

    assert one_update(mask=stale)[0] == np.inf


@pytest.mark.usefixtures("local_ray")
def test_kl_is_infinite_after_too_large_an_update():
    def large(logits, mask, module):
        return 300 * logits

    assert one_update(lr=0.1, mask=large)[0] == np.inf
    assert np.isfinite(one_update(lr=1e-4, mask=large)[0])


class OwnKL(TorchCategorical):
    def kl(self, other):
        return (self._dist.probs * (self._dist.logits - other._dist.logits)).sum(-1)


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize("apply", [log_mask, finite_mask])
def test_kl_is_nan_with_minus_infinity(apply):
    def without_the_last(logits, mask, module):
        return apply(logits, torch.tensor([1.0, 1, 0]), module)

    kl = one_update(mask=without_the_last, distribution=OwnKL)[0]
    assert np.isnan(kl) == (apply is log_mask)


@pytest.mark.usefixtures("local_ray")
def test_last_observation_allows_nothing():
    with raises("probability tensor contains either `inf`, `nan` or element < 0"):
        one_update(NoiseEnv, mask=log_mask)
    assert one_update(NoiseEnv)[2]


def test_same_action_without_the_filter():
    folder = converted("2.9.3", "filter")
    module = RLModule.from_checkpoint(str(folder / "default_policy"))
    space = copy.deepcopy(FILTER_SPACES[0])
    space.seed(0)
    observations = [space.sample() for _ in range(40)]
    raw = torch.tensor(np.stack([flatten(space, obs) for obs in observations])).float()
    logits = module.forward_inference({"obs": raw})["action_dist_inputs"]
    greedy = module.get_inference_action_dist_cls().from_logits(logits).to_deterministic().sample()
    agent = Agent.from_checkpoint(folder)
    assert len(greedy.unique(dim=0)) == 1 < len({tuple(agent.act(obs)) for obs in observations})


@pytest.mark.usefixtures("local_ray")
@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 cannot unpickle its random generators")
def test_restoring_an_old_checkpoint_loads_nothing():
    config = PPOConfig().environment("CartPole-v1").rl_module(model_config={"fcnet_hiddens": [8]})
    algo = tiny(config).build_algo()
    before = weights_of(algo).copy()
    algo.restore(str(old("2.61.0", "filter")))
    assert (algo.iteration, np.array_equal(weights_of(algo), before)) == (2, True)
    algo.stop()


class Wide(PortedModule):
    def setup(self, width=64):
        self.width = width


@pytest.mark.parametrize(
    ("model_config", "width"),
    [
        ({"width": 32}, 64),
        ({"custom_model_config": {"width": 32}}, 32),
        ({"custom_model_config": {"width": 32, "other": 1}}, 64),
    ],
)
def test_what_reaches_a_ports_setup(model_config, width):
    assert RLModuleSpec(Wide, BOX, THREE, model_config=model_config).build().width == width


def test_model_dict_and_defaults_do_not_arrive():
    config = PPOConfig().training(model={"custom_model_config": {"width": 32}})
    config.rl_module(rl_module_spec=RLModuleSpec(Plain, BOX, THREE))
    assert config.get_rl_module_spec().build().model_config.keys() == {"vf_share_layers"}
    with pytest.raises(ValueError, match="custom_model_config"):
        configure(config.rl_module(rl_module_spec=RLModuleSpec(Wide)))


def test_error_in_setup_is_hidden():
    def setup(self):
        return self.observation_space.original_space

    def build(base):
        RLModuleSpec(type("Net", (base,), {"setup": setup}), Box(0, 1), Discrete(2)).build()

    with raises("RLModule(config=[RLModuleConfig])"):
        build(TorchRLModule)
    with pytest.raises(Exception, match="original_space"):
        build(PortedModule)


@pytest.mark.parametrize("observed", [["left"], ["left", "right"]])
def test_last_observation_of_each_agent(observed):
    class Cut(Signs):
        def step(self, actions):
            obs, rewards, *_ = super().step(actions)
            return {a: obs[a] for a in observed}, rewards, {"__all__": False}, {"__all__": True}, {}

    config = PPOConfig().environment(Cut, disable_env_checking=True)
    config.multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")
    runner = MultiAgentEnvRunner(config.rl_module(model_config={"fcnet_hiddens": [2]}))
    if "right" in observed:
        assert runner.sample(num_episodes=1)[0].is_truncated
    else:
        with raises("but did NOT receive a last (truncation) observation"):
            runner.sample(num_episodes=1)
