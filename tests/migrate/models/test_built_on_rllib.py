"""Subclasses of RLlib's LSTM and attention models, windows of state, and layers that are shared."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlmodule_rnn import configure
from tests.support.built_on_rllib import LEGACY, ported
from tests.support.cli import edit, migrate, write
from tests.support.old_stack import Pair, new, own_policies
from tests.support.rl import small_config, train_and_check

MASKED = Dict(action_mask=Box(0, 1, (3,)), x=Box(-1, 1, (2,)))
TABLE = """
[tool.migrate]
observation-space = "Dict(action_mask=Box(0, 1, (3,)), x=Box(-1, 1, (2,)))"
action-space = "Discrete(3)"
[tool.migrate.model-config]
fcnet_hiddens = [4]
lstm_cell_size = 4
lstm_use_prev_reward = true
attention_dim = 4
attention_memory_inference = 3
attention_use_n_prev_actions = 2
"""


def test_they_compute_what_they_did(project):
    write(project, {"models.py": LEGACY.read_bytes(), "pyproject.toml": TABLE})
    assert set(migrate(".").classes.values()) == {"ported"}
    names = (
        "MaskedLSTM MaskedAttention MaskedGTrXL HoldsGTrXL HoldsWrapper OwnWindow Scaled".split()
    )
    verdicts = migrate("verify", ".", *(f"--class={name}" for name in names)).verdicts
    assert {name: (x["verdict"], *x["reasons"]) for name, x in verdicts.items()} == dict.fromkeys(
        names, ("equivalent",)
    )
    edit(
        project / "models.py",
        "    def policy_variables",
        "    get_twin_q_values = SACTorchModel.get_q_values\n\n    def policy_variables",
    )
    assert migrate("verify", ".", "--class=Scaled").verdicts["Scaled"]["verdict"] == "different"


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize("name", ["MaskedAttention", "OwnWindow", "Whole"])
def test_the_learner_computes_what_the_rollout_did(name):
    sizes = {"fcnet_hiddens": [4], "attention_dim": 4, "attention_memory_inference": 3}
    spec = RLModuleSpec(getattr(ported(), name), model_config=sizes | {"max_seq_len": 5})
    space = MASKED if name.startswith("Masked") else MASKED["x"]
    train_and_check(configure(small_config("PPO", spec, space)))


@pytest.mark.usefixtures("local_ray")
def test_each_policy_trains_a_shared_layer_with_its_own_gradient():
    layer, seen = ported().SHARED, []
    model = {"custom_model": ported().Sharing}
    changes = own_policies(env=Pair, model=model, minibatch_size=None, num_epochs=1)
    with new(written_for="2.9", **changes) as algorithm:
        learner = algorithm.learner_group._learner
        for name in "ab":
            optimizer = learner.get_optimizer(name)
            optimizer.register_step_pre_hook(
                lambda *_, n=name: seen.append((n, layer.weight.grad.clone()))
            )
        hook = layer.weight.register_hook(lambda gradient: seen.append(("loss", gradient.clone())))
        algorithm.train()
        hook.remove()
        weights = algorithm.get_weights()
    assert [name for name, _ in seen] in (["loss", "a", "loss", "b"], ["loss", "b", "loss", "a"])
    torch.testing.assert_close([seen[1][1], seen[3][1]], [seen[0][1], seen[2][1]])
    np.testing.assert_equal(weights["a"]["shared.weight"], weights["b"]["shared.weight"])
