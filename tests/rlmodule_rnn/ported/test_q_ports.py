"""Ports under DQN: their Q values are the old stack's, and masks hold in acting and in targets."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.models.preprocessors import get_preprocessor
from ray.rllib.utils.spaces.space_utils import batch as stacked
from ray.tune.search.variant_generator import generate_variants

from migrate.sandbox.child import sampler
from migrate.sandbox.child.weights import perturb
from rlmodule_rnn import Agent, configure
from rlmodule_rnn.ported import BuiltInModel, PortedModule
from tests.support.q_learning import HEADLESS, Shop, dqn_config, module_of, q_legacy, q_port

Q = "action_dist_inputs"
PREPROCESSOR = get_preprocessor(Shop.observation_space)(Shop.observation_space)


def observations(count):
    return [Shop().reset(seed=seed)[0] for seed in range(count)]


def tensors(obs):
    return {key: torch.as_tensor(x) for key, x in stacked(obs).items()}


def assert_same_q_values(name, model, heads):
    model = {"fcnet_hiddens": [8], **model}
    legacy = q_legacy(name) or type("BuiltIn", (), {"is_built_in": True})
    old = sampler.build_model(
        legacy, PREPROCESSOR.observation_space, Shop.action_space, model | {"q_heads": heads}
    )
    new = module_of(dqn_config(name, model, **heads))
    perturb(old, 0.5)
    new.load_state_dict(old.state_dict(), strict=True)
    obs = observations(4)
    state = {key: x.expand(4, *x.shape) for key, x in new.get_initial_state().items()}
    batch = {"obs": {k: x[:, None] if state else x for k, x in tensors(obs).items()}}
    new.forward_inference(batch | {"state_in": state})  # Its first call runs the probe.
    torch.manual_seed(0)
    found = new.forward_inference(batch | {"state_in": state})[Q].reshape(4, 3)
    flat = torch.as_tensor(np.stack([PREPROCESSOR.transform(one) for one in obs])).float()
    torch.manual_seed(0)
    expected, _ = old({"obs": flat}, list(state.values()), torch.ones(4) if state else None)
    torch.testing.assert_close(found, expected.detach(), rtol=1e-4, atol=1e-4)


@settings(max_examples=25)
@given(
    st.sampled_from(["Tower", "BuiltInModel", "Diary"]),
    st.lists(st.integers(2, 6), max_size=2),
    st.booleans(),
    st.booleans(),
    st.sampled_from([1, 4]),
)
def test_heads_have_the_old_keys_and_give_the_old_q_values(name, hiddens, dueling, noisy, atoms):
    # Without a layer of its own, or with state, no head had atoms.
    atoms = atoms if (hiddens or noisy) and name != "Diary" else 1
    heads = {"hiddens": hiddens, "dueling": dueling, "noisy": noisy, "num_atoms": atoms}
    model = {"fcnet_hiddens": [8, 7]}
    assert_same_q_values(name, model, heads | {"v_min": -1.0, "v_max": 4.0})


@pytest.mark.parametrize(
    ("name", "model", "heads"),
    [
        ("Shopper", {}, HEADLESS),
        ("Picky", {}, {"hiddens": [5]}),
        ("Picky", {"custom_model_config": {"dueling_activation": "tanh"}}, {"hiddens": [5]}),
        ("Tower", {"custom_model_config": {"dueling_activation": "tanh"}}, {"hiddens": [5]}),
        ("BuiltInModel", {"use_lstm": True, "lstm_cell_size": 4}, {"hiddens": [5]}),
    ],
)
def test_own_heads_options_and_memory_give_the_old_q_values(name, model, heads):
    assert_same_q_values(name, model, heads)


def test_option_that_the_old_dqn_withheld_is_withheld_with_a_warning():
    with pytest.warns(UserWarning, match=r"does not get \['width'\]"):
        assert_same_q_values("Tower", {"custom_model_config": {"width": 3}}, {"hiddens": [5]})


@pytest.mark.parametrize(("name", "heads"), [("Shopper", HEADLESS), ("Picky", {"hiddens": [5]})])
def test_masks_hold_in_exploration_and_in_targets(name, heads):
    config = dqn_config(name, epsilon=1.0, **heads).env_runners(num_envs_per_env_runner=3)
    episodes = SingleAgentEnvRunner(config=config).sample(num_timesteps=120)
    assert all(info["was_legal"] for episode in episodes for info in episode.get_infos()[1:])
    assert {action for episode in episodes for action in episode.get_actions()} == {0, 1, 2}

    learner = config.build_learner(env=Shop())
    module, obs = learner.module["default_policy"], episodes[0].get_observations()
    now, later = (tensors(part) for part in ([*_rows(obs)][:-1], [*_rows(obs)][1:]))
    batch = {"obs": now, "new_obs": later, "actions": torch.as_tensor(episodes[0].get_actions())}
    batch |= {"rewards": torch.as_tensor(episodes[0].get_rewards()).float()}
    batch |= {"terminateds": torch.zeros(6), "weights": torch.ones(6), "n_step": torch.ones(6)}
    loss = learner.compute_loss_for_module(
        module_id="default_policy", config=config, batch=batch, fwd_out=module.forward_train(batch)
    )
    q, following = (module.forward_inference({"obs": x})[Q] for x in (now, later))
    legal = later["action_mask"].bool()
    best = [
        row[allowed].max() if allowed.any() else 0
        for row, allowed in zip(following, legal, strict=True)
    ]
    target = batch["rewards"] + config.gamma * torch.tensor(best)
    assert not legal[-1].any()
    expected = torch.nn.functional.huber_loss(q[range(6), batch["actions"].long()], target)
    torch.testing.assert_close(loss.detach(), expected)
    loss.backward()
    assert all(p.grad.isfinite().all() for p in module.parameters() if p.grad is not None)


def _rows(columns):
    return ({key: x[t] for key, x in columns.items()} for t in range(len(columns["needs"])))


def test_finite_mask_stays_out_of_the_dueling_mean():
    module = module_of(dqn_config("Shopper", hiddens=[], dueling=True))
    obs = tensors(observations(4))
    with pytest.warns(UserWarning, match="cannot have learned"):
        q = module._forward({"obs": obs})[Q]
    assert torch.equal(q.abs() < 100, obs["action_mask"].bool())


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize(
    ("name", "heads"),
    [("Shopper", HEADLESS), ("Tower", {"hiddens": [8], "num_atoms": 5, "noisy": True})],
)
def test_port_trains(name, heads):
    config = dqn_config(
        name, gamma=0.0, lr=0.02, num_steps_sampled_before_learning_starts=30, **heads
    )
    config.env_runners(rollout_fragment_length=6)
    config.reporting(min_sample_timesteps_per_iteration=360 if name == "Shopper" else 60)
    algo = config.build_algo()
    before = algo.get_module().get_state()
    result = algo.train()
    module = algo.get_module()
    assert np.isfinite(result["learners"]["default_policy"]["qf_loss"])
    assert any((x != before[key]).any() for key, x in module.get_state().items())
    if name == "Shopper":
        agent, obs = Agent(algo), observations(50)
        worth = [np.where(o["action_mask"], o["offers"] @ o["needs"][:2], -9) for o in obs]
        assert np.mean([agent.act(o) == w.argmax() for o, w in zip(obs, worth, strict=True)]) > 0.85
    algo.stop()


def test_agent_and_export_take_the_best_legal_action(tmp_path):
    module = module_of(dqn_config("Picky", hiddens=[5]))
    obs = observations(8)
    best = module.forward_inference({"obs": tensors(obs)})[Q].argmax(-1).tolist()
    agent = Agent(module)
    assert [agent.act(one) for one in obs] == best
    assert all(one["action_mask"][action] for one, action in zip(obs, best, strict=True))
    agent.export_onnx(tmp_path / "picky.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "picky.onnx")
    inputs = {f"obs.{key}": x for key, x in stacked(obs).items()}
    assert session.run(["action"], inputs)[0].tolist() == best


@pytest.mark.slow
def test_noisy_heads_are_exported_with_their_mean_weights(tmp_path):
    module, obs = module_of(dqn_config("Tower", hiddens=[5], noisy=True)), observations(3)
    agent = Agent(module)
    agent.export_onnx(tmp_path / "noisy.onnx")
    assert len({agent.act(obs[0]) for _ in range(20)}) > 1
    quiet = {key: x * ("sigma" not in key) for key, x in module.state_dict().items()}
    module.load_state_dict(quiet)
    inputs = {f"obs.{key}": x for key, x in stacked(obs).items()}
    (found,) = onnxruntime.InferenceSession(tmp_path / "noisy.onnx").run(["logits"], inputs)
    expected = module.forward_inference({"obs": tensors(obs)})[Q]
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_dqn_model_is_a_policy_under_ppo_as_it_was():
    spec = RLModuleSpec(q_port("Shopper"), Shop.observation_space, Shop.action_space)
    module = spec.build()
    assert not module.learns_q_values
    assert module.state_dict()["advantage_module.A._model.0.weight"].shape == (3, 256)


def test_searched_heads_reach_each_trials_module():
    config = dqn_config("Tower", hiddens=tune.grid_search([[4], [5]]), dueling=False)
    trials = [DQNConfig().update_from_dict(v) for _, v in generate_variants(config.to_dict())]
    widths = [module_of(trial).advantage_module.A._model[0].in_features for trial in trials]
    assert widths == [4, 5]


def spec_on(config, cls=BuiltInModel, **model):
    return config.rl_module(rl_module_spec=RLModuleSpec(cls, model_config=model))


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: module_of(spec_on(DQNConfig())), "configure"),
        (lambda: module_of(dqn_config("Diary", num_atoms=3)), "num_atoms=1"),
        (lambda: configure(spec_on(PPOConfig(), q_heads={})), "Use DQNConfig"),
        (lambda: configure(spec_on(DQNConfig(), q_heads={"num_atoms": 3})), "num_atoms=3"),
        (lambda: module_of(spec_on(DQNConfig(), q_heads={"hidden": []})), "keys from"),
        (
            lambda: RLModuleSpec(
                PortedModule, *[spaces.Box(0, 1, (2,))] * 2, model_config={"q_heads": {}}
            ).build(),
            "Discrete",
        ),
        (
            lambda: module_of(dqn_config("Shopper")).forward_inference(
                {"obs": tensors(observations(1))}
            ),
            r"hiddens=\[\], dueling=False",
        ),
    ],
)
def test_what_cannot_be_right_is_refused(attempt, words):
    with pytest.raises(ValueError, match=words):
        attempt()


class Forgetful(PortedModule):
    def initial_state_list(self):
        return []


class Copycat(PortedModule):
    def forward(self, input_dict, state, seq_lens):
        return input_dict["prev_actions"], state


def test_only_ports_that_read_earlier_steps_give_up_prioritized_replay():
    classes = [q_port("Tower"), q_port("Shopper"), Forgetful, q_port("Diary"), Copycat]
    buffers = [configure(spec_on(DQNConfig(), cls)).replay_buffer_config for cls in classes]
    assert ["Prioritized" in str(b["type"]) for b in buffers] == [True] * 3 + [False] * 2
