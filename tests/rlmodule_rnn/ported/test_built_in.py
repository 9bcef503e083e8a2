"""`BuiltInModel`, `use_lstm` and `use_attention` against the models that RLlib's old stack builds."""

import json
import runpy

import numpy as np
import pytest
import torch
import tree
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from ray.rllib.models.catalog import MODEL_DEFAULTS, ModelCatalog
from ray.rllib.models.preprocessors import get_preprocessor

from rlmodule_rnn._util.spaces import leaf_values
from rlmodule_rnn.modules.history import HISTORY
from rlmodule_rnn.ported import BuiltInModel, get_model_v2
from rlmodule_rnn.ported.adapter import unroll
from tests.support.cli import MODEL, migrate, write

BOX = spaces.Box(-1, 1, (3,))
IMAGE = spaces.Box(0, 1, (10, 10, 2))
OBSERVATIONS = [BOX, spaces.Discrete(4), IMAGE, spaces.Dict(a=BOX, b=IMAGE, c=spaces.Discrete(2))]
ACTIONS = [spaces.Discrete(3), spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3])]
STEPS = 7

lstm = st.fixed_dictionaries(
    {
        "use_lstm": st.just(True),
        "lstm_cell_size": st.just(5),
        "lstm_use_prev_action": st.booleans(),
        "lstm_use_prev_reward": st.booleans(),
    }
)
attention = st.fixed_dictionaries(
    {
        "use_attention": st.just(True),
        "attention_dim": st.just(6),
        "attention_head_dim": st.integers(2, 4),
        "attention_num_heads": st.integers(1, 2),
        "attention_num_transformer_units": st.integers(1, 2),
        "attention_memory_inference": st.sampled_from([1, 3, 9]),
        "attention_init_gru_gate_bias": st.just(0.0),
        "attention_use_n_prev_actions": st.integers(0, 2),
        "attention_use_n_prev_rewards": st.integers(0, 2),
    }
)


@pytest.fixture(autouse=True)
def _lstm_takes_numpy_sizes(monkeypatch):
    """The old wrapper hands torch a NumPy integer, which today's torch refuses."""
    build = torch.nn.LSTM.__init__
    monkeypatch.setattr(
        torch.nn.LSTM, "__init__", lambda self, size, *a, **k: build(self, int(size), *a, **k)
    )


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def stacked(values):
    return tree.map_structure(lambda *xs: torch.as_tensor(np.stack(xs)), *values)


def build(obs_space, action_space, config):
    return RLModuleSpec(BuiltInModel, obs_space, action_space, model_config=config).build()


@given(
    st.sampled_from(OBSERVATIONS),
    st.sampled_from([*ACTIONS, spaces.Dict(z=ACTIONS[0], a=ACTIONS[1])]),
    st.one_of(lstm, attention, attention, st.just({})),
    st.booleans(),
)
def test_a_sequence_gives_what_the_old_model_gave_step_by_step(
    obs_space, action_space, memory, shared
):
    config = {"fcnet_hiddens": [4], "vf_share_layers": shared, **memory}
    config["_disable_action_flattening"] = True
    full = {**MODEL_DEFAULTS, **config}
    preprocessor = get_preprocessor(obs_space)(obs_space)
    _, width = ModelCatalog.get_action_dist(action_space, full, framework="torch")
    torch.manual_seed(0)
    old = ModelCatalog.get_model_v2(
        preprocessor.observation_space, action_space, width, full, framework="torch"
    )
    for parameter in old.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    new = build(obs_space, action_space, config)
    new.load_state_dict(old.state_dict(), strict=True)
    # Optimizer state is stored by position.
    assert list(dict(new.named_parameters())) == list(dict(old.named_parameters()))

    past = new.history_length
    obs = samples(obs_space, STEPS)
    actions = stacked(samples(action_space, STEPS + 2))
    rewards = torch.randn(STEPS + 2)
    is_attention = "use_attention" in memory
    state = [x[None] for x in old.get_initial_state()]
    if is_attention:
        state = [x[:, None].repeat(1, full["attention_memory_inference"], 1) for x in state]
    logits, values = [], []
    for t in range(STEPS):
        index = slice(t, t + past.actions) if is_attention else t
        inputs = {
            "obs": torch.as_tensor(preprocessor.transform(obs[t]))[None].float(),
            "prev_actions": tree.map_structure(lambda x, i=index: x[i][None], actions),
            "prev_rewards": rewards[t : t + past.rewards][None],
        }
        out, latest = old(inputs, state, torch.ones(1).long())
        if is_attention:
            latest = [torch.cat([m[:, 1:], x[None]], 1) for m, x in zip(state, latest, strict=True)]
        state = latest
        logits.append(out)
        values.append(old.value_function())

    batch = {Columns.OBS: stacked(obs)}
    if memory:
        batch[HISTORY] = {
            "rewards": torch.stack([rewards[t:][: past.rewards] for t in range(STEPS)])
        }
        for i, x in enumerate(leaf_values(action_space, actions)):
            batch[HISTORY][f"actions_{i}"] = torch.stack(
                [x[t:][: past.actions] for t in range(STEPS)]
            )
        batch[Columns.STATE_IN] = new.get_initial_state()
        batch = tree.map_structure(lambda x: x[None], batch)
    outputs = new.forward_train(batch)
    found = outputs[Columns.ACTION_DIST_INPUTS].reshape(STEPS, -1)
    torch.testing.assert_close(found, torch.cat(logits), atol=1e-4, rtol=1e-4)
    found = new.compute_values(batch, outputs[Columns.EMBEDDINGS]).reshape(-1)
    torch.testing.assert_close(found, torch.cat(values), atol=1e-4, rtol=1e-4)
    found = list(outputs.get(Columns.STATE_OUT, {}).values())
    torch.testing.assert_close(found, state, atol=1e-4, rtol=1e-4)
    assert set(new._boundary.unrolls.values()) <= {unroll.at_once}


@pytest.mark.parametrize("switch", ["use_lstm", "use_attention"])
def test_checkpoint_restores_the_memory_layers(switch, tmp_path):
    module = build(BOX, ACTIONS[0], {switch: True, "fcnet_hiddens": [4]})
    module.save_to_path(tmp_path)
    restored = RLModule.from_checkpoint(tmp_path)
    assert type(restored) is BuiltInModel
    assert restored.is_stateful()
    torch.testing.assert_close(restored.state_dict(), module.state_dict())


def test_a_nested_model_gets_its_lstm():
    config = {**MODEL_DEFAULTS, "use_lstm": True, "fcnet_hiddens": [4], "lstm_cell_size": 5}
    old = ModelCatalog.get_model_v2(BOX, ACTIONS[0], 3, dict(config), framework="torch")
    new = get_model_v2(BOX, ACTIONS[0], 3, dict(config))
    new.load_state_dict(old.state_dict())
    state = [torch.randn(2, *x.shape) for x in new.get_initial_state()]
    arguments = {"obs": torch.randn(6, 3)}, state, torch.tensor([3, 3])
    torch.testing.assert_close(new(*arguments), old(*arguments))
    torch.testing.assert_close(new.value_function(), old.value_function())


@pytest.mark.parametrize(
    ("actions", "config", "message"),
    [
        (ACTIONS[0], {"use_lstm": True, "use_attention": True}, "only one"),
        (ACTIONS[0], {"custom_model": "mine"}, "names the custom model 'mine'"),
        (ACTIONS[0], {"custom_model": "my.Model"}, "names the custom model 'my.Model'"),
        (ACTIONS[0], {"use_lstm": True, "lstm_use_prev_action_reward": True}, "Ray 1.1"),
        (spaces.Tuple(ACTIONS), {"use_lstm": True, "lstm_use_prev_action": True}, "_disable_act"),
    ],
)
def test_refusals(actions, config, message):
    with pytest.raises(ValueError, match=message):
        build(BOX, actions, config)


@pytest.mark.parametrize(
    "memory",
    [
        {"use_lstm": True, "lstm_use_prev_action": True, "lstm_use_prev_reward": True},
        {"use_attention": True, "attention_memory_inference": 5, "attention_use_n_prev_actions": 2},
    ],
)
def test_a_wrapped_class_verifies_through_both_samplers(project, memory):
    source = MODEL.replace("num_outputs + 1)", "6)\n        self.num_outputs = 5")
    write(project, {"net.py": source, "model.json": json.dumps(memory)})
    result = migrate(".", "--verify", "--env", "CartPole-v1", "--model-config", "model.json")
    assert (result.verdicts["Net"]["status"], result.status) == ("equivalent", 0)
    assert not any("not compared" in note for note in result.verdicts["Net"]["notes"])


def test_a_config_with_no_class_of_its_own_is_verified_with_no_flags(project):
    script = """\
        from ray.rllib.algorithms.ppo import PPOConfig

        model = {"use_attention": True, "attention_memory_inference": 3, "fcnet_hiddens": [4]}
        PPOConfig().environment("CartPole-v1").training(model=model).build().train()
    """
    write(project, {"train.py": script})
    assert migrate(".").status == 0
    result = migrate("verify", ".", "--emit-tests", "tests")
    verdict = result.verdicts["BuiltInModel"]
    assert (result.status, verdict["status"]) == (0, "equivalent")
    assert verdict["ran_with"]["real_episodes"]
    assert verdict["ran_with"]["model_config"]["use_attention"]
    (emitted,) = (project / "tests").glob("test_*.py")
    (test,) = (x for name, x in runpy.run_path(str(emitted)).items() if name.startswith("test_"))
    test()
