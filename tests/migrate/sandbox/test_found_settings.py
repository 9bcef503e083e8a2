"""`verify` and `doctor` need no flags where the project's own config names the env and the model."""

import shutil

from tests.support.cli import CLASS, FIXTURES, IMPORTS, migrate, write
from tests.support.scripts import HEADER, notebook


def test_env_and_options_come_from_a_config_in_other_files(project):
    shutil.copytree(FIXTURES / "scripts/team", project, dirs_exist_ok=True)
    verdicts = migrate(".", "--verify").verdicts
    for name, width in (("Runner", 4), ("Chaser", 5)):
        ran = verdicts[name]["ran_with"]
        assert (verdicts[name]["status"], ran["spaces_from"]) == ("equivalent", "arena:Arena")
        assert ran["model_config"]["custom_model_config"] == {"width": width}


def test_doctor_reads_a_yaml_experiment(project):
    shutil.copytree(FIXTURES / "scripts/experiment", project, dirs_exist_ok=True)
    (examined,) = migrate("doctor", ".").json["examined"]
    assert examined["status"] == "healthy"
    assert "spaces of CartPole-v1" in examined["notes"][0]
    assert "cartpole.yaml" in examined["notes"][1]


def test_class_in_a_notebook_whose_env_is_missing(project):
    config = "PPO({'env': 'Nowhere-v0', 'model': {'custom_model': Net, 'dim': int(input())}})"
    cells = [HEADER + IMPORTS, "!ls\nopen('ran', 'w')", CLASS, config]
    write(project, {"my notes.ipynb": notebook(*cells)})
    result = migrate(".", "--verify")
    verdict = result.verdicts["Net"]
    assert (result.status, verdict["ran_with"]["spaces_from"]) == (0, "generic")
    assert "without dim" in verdict["notes"][0]
    assert "Nowhere-v0, was of no use" in verdict["notes"][1]
    assert not (project / "ran").exists()


def test_class_that_fails_with_a_config_read_in_part_runs_without_it(project):
    checked = CLASS.replace("name):", "name, a=1, b=1):\n        assert a == b")
    options = "{'a': 2, 'b': int(input())}"
    config = f"def train():\n    PPO({{'model': {{'custom_model': Net, 'custom_model_config': {options}}}}})\n"
    write(project, {"net.py": HEADER + IMPORTS + checked + config})
    verdict = migrate(".", "--verify").verdicts["Net"]
    assert verdict["status"] == "equivalent"
    assert "config was not used" in verdict["notes"][-1]
