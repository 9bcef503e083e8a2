"""Migrated scripts of each kind train a real algorithm, with the settings that they had."""

import shutil
from pathlib import Path

import pytest

from rlmodule_rnn.ported import BuiltInModel
from tests.support.cli import CLASS, FIXTURES, IMPORTS, run, snapshot
from tests.support.scripts import cells_of, migrated, notebook, run_script

pytestmark = pytest.mark.usefixtures("local_ray")


def trained(project, name):
    shutil.copytree(FIXTURES / "scripts" / name, project, dirs_exist_ok=True)
    migrated(project, {})
    return run_script()


def test_builder(project):
    script = trained(project, "builder")
    config, module = script["algo"].config, script["algo"].get_module()
    assert (config.minibatch_size, config.num_epochs, config.total_train_batch_size) == (50, 2, 200)
    assert (config.num_env_runners, config.num_envs_per_env_runner) == (0, 2)
    assert (config.num_cpus_per_env_runner, config.num_gpus_per_learner) == (2, 0)
    assert (type(module).__name__, module.gru.hidden_size) == ("Walker", 12)
    assert module.model_config["max_seq_len"] == 5
    # Half way down the schedule, with each reward of 1 clipped to 0.5.
    assert script["rate"] == pytest.approx(5e-4, rel=0.02)
    assert script["score"] == pytest.approx(script["length"] / 2)
    # One more where an env spends a step on its reset.
    assert script["summary"] in ("200 steps", "201 steps")
    connectors = script["algo"].env_runner._env_to_module.connectors
    assert any("Filter" in type(connector).__name__ for connector in connectors)
    text = (project / "train.py").read_text()
    assert "RLModuleSpec(" in text
    assert [word for word in ("upgrade_config", "register_custom_model") if word in text] == []
    script["algo"].stop()


def test_dict_filled_from_the_defaults(project):
    script = trained(project, "dicts")
    config, module = script["algo"].config, script["algo"].get_module()
    assert (config.minibatch_size, config.num_epochs, config.lambda_) == (40, 3, 0.9)
    stats = script["result"]["learners"]["default_policy"]
    assert stats["curr_entropy_coeff"] == pytest.approx(0.1 * (1 - 120 / 1000))
    assert isinstance(module, BuiltInModel)
    shapes = {tuple(weight.shape) for weight in module.parameters()}
    assert (4 * 6, 10 + 2) in shapes  # The LSTM reads the hidden layer and the previous action.
    assert script["LOADER"] == {"num_workers": 3, "batch_size": 8}
    script["algo"].stop()


@pytest.mark.slow
def test_yaml_experiment(project):
    (trial,) = trained(project, "experiment")["trials"]
    result = trial.last_result
    assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (2, 200)
    assert (result["config"]["minibatch_size"], result["config"]["num_epochs"]) == (25, 1)
    stats, episodes = result["learners"]["default_policy"], result["env_runners"]
    assert result["config"]["_model_config"] == {"custom_model_config": {"width": 7}}
    assert result["config"]["_rl_module_spec"].module_class.__name__ == "Small"
    assert stats["default_optimizer_learning_rate"] == pytest.approx(8e-4)
    assert episodes["episode_return_mean"] == pytest.approx(
        episodes["episode_len_mean"] / 4, rel=0.2
    )
    assert Path(trial.checkpoint.path).is_relative_to(project / "results")
    text = (project / "cartpole.yaml").read_text()
    assert "num_env_runners: 0  # sample in the trial's own process\n" in text
    assert text.count("#") == 4


def test_agents_across_files(project):
    script = trained(project, "team")
    algo, stats = script["algo"], script["result"]["learners"]
    runner, chaser, judge = map(algo.get_module, ("runner", "chaser", "judge"))
    assert [type(m).__name__ for m in (runner, chaser, judge)] == [
        "Runner",
        "Chaser",
        "BuiltInModel",
    ]
    assert (runner.body.out_features, chaser.body.out_features) == (4, 5)
    assert (6, 3) in {tuple(weight.shape) for weight in judge.parameters()}
    rates = [stats[name]["default_optimizer_learning_rate"] for name in ("runner", "chaser")]
    assert rates == pytest.approx([0.01, 0.002])
    assert "policy_loss" in stats["runner"].keys() - stats["judge"].keys()
    assert (algo.config.minibatch_size, algo.config.num_epochs) == (20, 1)
    assert algo.config.env_config == {"horizon": 5, "num_workers": 9}
    assert 0 < script["runner_score"] < 5
    algo.stop()


def test_notebook(project):
    text = {"cell_type": "markdown", "metadata": {}, "source": ["Set `num_sgd_iter` below."]}
    cells = [
        "%matplotlib inline\n!pip list \\\n  | head\nfiles = !ls",
        IMPORTS + "from ray.rllib.models import ModelCatalog",
        CLASS.strip() + '\n\nModelCatalog.register_custom_model("net", Net)',
        text,
        "%%bash\necho 'not Python' > /dev/null",
        "from ray.rllib.agents.ppo import PPOTrainer\n"
        'config = {"num_workers": 0, "train_batch_size": 90, "model": {"custom_model": "net"}}',
        'config["sgd_minibatch_size"] = (90\n    % 60)\nconfig["num_sgd_iter"] = 2',
        '%%time\nalgo = PPOTrainer(config, "CartPole-v1")\nsteps = algo.train()["timesteps_total"]',
    ]
    original = notebook(*cells)
    assert migrated(project, {"train.ipynb": original}).classes == {"Net": "ported"}
    after = cells_of(project / "train.ipynb")
    assert (after[0], after[4], after[7][:7]) == (cells[0], cells[4], "%%time\n")
    # Nothing but the cells' code differs, down to the bytes.
    assert notebook(*after[:3], text, *after[4:]) == (project / "train.ipynb").read_bytes()

    names = {"__name__": "__main__"}
    for cell in (*after[1:3], *after[5:]):
        exec(cell.removeprefix("%%time\n"), names)
    config = names["algo"].config
    assert (config.minibatch_size, config.num_epochs, names["steps"]) == (30, 2, 90)
    assert isinstance(names["algo"].get_module(), names["Net"])
    names["algo"].stop()
    assert run("undo", ".").status == 0
    assert list(snapshot(project).values()) == [original]
