"""What release 8521925 generated and stored still loads, acts and trains."""

import importlib
import json
import pickle
import shutil
import sys

import numpy as np
import pytest
from ray.rllib.algorithms.algorithm import Algorithm

from rlmodule_rnn import Agent, _ray
from tests.support.cli import FIXTURES, migrate
from tests.support.rl import weights_of
from tests.support.scripts import run_script

RELEASE = FIXTURES / "release_8521925"
CHECKPOINTS = "ppo ppo_agents appo dqn sac port port_agents port_dqn upgraded".split()
pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(RELEASE / "checkpoints.zip", folder)
    return folder


@pytest.fixture
def envs(monkeypatch):
    """With the ports as the release wrote them, in place of those that `zoo` has just made."""
    names = ("recurrent", "views")
    fresh = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(RELEASE)
    monkeypatch.syspath_prepend(RELEASE / "generated" / "zoo")
    yield importlib.import_module("pinned_envs")
    for name in names:
        sys.modules.pop(name, None)
    sys.modules.update(fresh)


@pytest.mark.skipif(_ray.RELEASE < (2, 61), reason="Ray opens no checkpoint of a later Ray")
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_algorithm_checkpoint_acts_as_it_did_and_trains_on(stored, envs, name):
    folder = stored / name
    algo = Algorithm.from_checkpoint(str(folder))
    try:
        env = algo.config.env(algo.config.env_config)
        for agent in (Agent.from_checkpoint(folder), Agent(algo)):
            then = json.loads((folder / "actions.json").read_text())
            np.testing.assert_allclose(envs.greedy_episode(agent, env), then, atol=1e-5)
        before = weights_of(algo).copy()
        files = sorted(folder.glob("learner_group/learner/rl_module/*/module_state.pkl"))
        saved = [x for file in files for x in pickle.loads(file.read_bytes()).values()]
        assert np.abs(before).sum() == pytest.approx(sum(np.abs(x).sum() for x in saved), rel=1e-5)
        for iteration in range(2, 200):  # APPO does not wait for its learner.
            assert algo.train()["training_iteration"] == iteration
            if not np.array_equal(weights_of(algo), before):
                break
        assert 0 < np.abs(weights_of(algo) - before).max() < 1
    finally:
        algo.stop()


@pytest.mark.parametrize("name", ["builder", "dicts", "experiment", "team", "q_project"])
def test_generated_script_trains(project, name):
    shutil.copytree(RELEASE / "generated" / name, project, dirs_exist_ok=True)
    script = run_script()
    results = [trial.last_result for trial in script.get("trials", ())]
    results += script.get("results") or [script["result"]] if not results else []
    assert results
    for result in results:
        assert result["num_env_steps_sampled_lifetime"] > 0
        losses = [stats.get("total_loss") for stats in result["learners"].values()]
        assert np.isfinite(next(loss for loss in losses if loss is not None))
    for algo in filter(None, [script.get("algo"), *script.get("algos", ())]):
        algo.stop()


def test_generated_classes_of_every_form_still_equal_their_originals(project):
    shutil.copytree(RELEASE / "generated" / "zoo", project, dirs_exist_ok=True)
    forms = {cls["name"]: cls["form"] for cls in migrate(".", "--check").json["classes"]}
    names = ("MaskedLstm", "Cell", "Tutorial")
    assert [forms[name] for name in names] == ["direct", "mixed", "general"]
    chosen = [part for name in names for part in ("--class", name)]
    verified = migrate("verify", ".", "--legacy", FIXTURES / "zoo", *chosen)
    assert [verdict["status"] for verdict in verified.verdicts.values()] == ["equivalent"] * 3
