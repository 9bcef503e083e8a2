"""`verify` on distributions, post-processing and losses, with a fault planted in each."""

import numpy as np
import pytest
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from migrate.sandbox.child import serialization
from migrate.sandbox.child.spaces import encode_space
from migrate.verify.script.describing import plain
from migrate.verify.script.new_update import compare_update
from migrate.verify.script.old_postprocessing import OwnCode
from migrate.verify.script.old_update import record_update
from rlmodule_rnn.policies.choosing import DEFAULT_POLICY
from rlmodule_rnn.upgrade import upgrade_config
from tests.support.cli import edit, migrate, write
from tests.support.old_stack import Walk
from tests.support.own_training import LEGACY, legacy, ported

PLAYED = {
    "spaces": [encode_space(Walk.observation_space), encode_space(Walk.action_space)],
    "episodes": [
        {"obs": [obs.astype(np.float32)], "rewards": list(obs[1:, 0]), "terminated": True}
        for obs in np.random.default_rng(0).normal(0, 3, (3, 7, 2))
    ],
}


def update(tmp_path, algorithm, policy, model, *fault):
    parts, file = ported(*fault), tmp_path / "update.npz"
    model_config = {"custom_action_dist": "cooled", "max_seq_len": 6}
    given = {"model": model_config | {"custom_model": getattr(parts, model)}, "scale": 0.3}
    config = upgrade_config(given | {"entropy_coeff": 0.1, "num_gpus": 0}, algorithm)
    config.callbacks(parts.FillIn)
    setattr(config, DEFAULT_POLICY, getattr(parts, policy))
    code = OwnCode(getattr(legacy(), policy), legacy().FillIn(), {"scale": 0.3})
    code.others = [("other", "default_policy", PLAYED)]
    settings = {"model_config": model_config}
    record_update(
        getattr(legacy(), model), settings, PLAYED, algorithm, plain(vars(config)), None, code, file
    )
    old = serialization.load(file) | {
        "settings": {"model_config": model_config | {"custom_action_dist": parts.Cooled}}
    }
    agents = "agent0", [("other", "default_policy")]
    return compare_update(
        config, "default_policy", RLModuleSpec(getattr(parts, model)), old, agents
    )


@pytest.mark.parametrize(
    ("algorithm", "policy", "model"),
    [
        ("PPO", "Central", "Flat"),
        ("PPO", "Curious", "Remembering"),
        ("APPO", "DoubledAPPO", "Predicting"),
        ("APPO", "DoubledAPPO", "Memory"),
        ("IMPALA", "DoubledImpala", "Flat"),
        ("IMPALA", "DoubledImpala", "Remembering"),
    ],
)
def test_a_faithful_update(tmp_path, algorithm, policy, model):
    found = update(tmp_path, algorithm, policy, model)
    assert found["differences"] == []
    assert {"total loss", "policy loss", "value loss"} <= set(found["terms"])


@pytest.mark.parametrize(
    ("policy", "old", "new", "message"),
    [
        ("Central", 'other["obs"][steps]', 'batch["obs"]', "the column 'other_obs' after post"),
        ("Curious", '["new_obs"][:, 0]', '["obs"][:, 0]', "the column 'bonus' after post"),
        ("Curious", "= steps / 4", "= steps / 5", "the column 'obs' after post"),
        ("Curious", "0.5 * self.error", "0.6 * self.error", "the total loss was"),
        ("Curious", "loss + self.penalty", "loss", "the total loss was"),
    ],
)
def test_a_planted_fault_in_an_update(tmp_path, policy, old, new, message):
    model = "Flat" if policy == "Central" else "Predicting"
    assert message in str(update(tmp_path, "PPO", policy, model, old, new)["differences"])


def test_planted_faults_in_a_distribution(project):
    table = """
        [tool.migrate]
        observation-space = "Box(-9, 9, (2,))"
        action-space = "Tuple([Discrete(3), Discrete(2)])"
        model-config = { custom_action_dist = "chained" }
    """
    write(project, {"parts.py": LEGACY.read_bytes(), "pyproject.toml": table})
    migrate(".")
    for verdict in migrate("verify", ".", "--class", "Flat", "--class", "Memory").verdicts.values():
        assert verdict["verdict"] == "equivalent", verdict
        assert "log-probabilities, entropy, KL" in str(verdict["notes"])
    edit(project / "parts.py", ".logp(actions[:, 1])", ".logp(1 - actions[:, 1])")
    edit(project / "parts.py", "self.first().entropy() +", "self.first().entropy() -")
    edit(project / "parts.py", "self.first().kl(other.first())", "other.first().kl(self.first())")
    reasons = migrate("verify", ".", "--class", "Memory").verdicts["Memory"]["reasons"]
    assert [reason.partition(" of ")[0] for reason in reasons] == [
        "log-probabilities",
        "entropy",
        "KL",
    ]
