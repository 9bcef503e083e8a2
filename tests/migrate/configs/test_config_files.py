"""YAML, JSON and notebooks: only the keys and cells that must change do."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cli import CLASS, IMPORTS, edit, migrate, run, snapshot, write
from tests.support.scripts import HEADER, cells_of, configs_of, migrated, notebook

LOADS = HEADER + "import yaml\nPPO(yaml.safe_load(open('ppo.yaml', 'rb')))\n"
OLD = """\
# Réglages
base: &base
  num_sgd_iter: 3   # enough
  "sgd_minibatch_size": 64
  lr: !choice [0.1, 0.2]
ppo:
  <<: *base
  enable_rl_module_and_learner: false  # for now
  env_config: {num_workers: 7, horizon: 9}
  evaluation_config: {num_envs_per_worker: 2}
loader:
  num_workers: 8
  batch_size: 4
  shuffle: true
"""
NEW = (
    OLD.replace("num_sgd_iter", "num_epochs")
    .replace("sgd_minibatch_size", "minibatch_size")
    .replace("enable_rl_module_and_learner: false  ", "")
    .replace("num_envs_per_worker", "num_envs_per_env_runner")
)


@pytest.mark.parametrize(
    "saved_as",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("latin-1"),
        lambda text: f"other: 1\n---\n{text}".rstrip().encode(),
    ],
)
def test_yaml_keeps_all_but_the_old_names(project, saved_as):
    migrated(project, {"ppo.yml": saved_as(OLD)})
    assert (project / "ppo.yml").read_bytes() == saved_as(NEW)
    assert run("undo", ".").status == 0
    assert list(snapshot(project).values()) == [saved_as(OLD)]


@pytest.mark.parametrize("layout", [{"indent": "\t"}, {"separators": (",", ":")}])
def test_json(project, layout):
    def text(epochs, steps):
        experiment = {"run": "PPO", "stop": {steps: 1e6}, "config": {epochs: 3, "lr": 1e-05}}
        return json.dumps({"é": experiment}, **layout).encode()

    migrated(project, {"runs.json": text("num_sgd_iter", "timesteps_total")})
    assert (project / "runs.json").read_bytes() == text(
        "num_epochs", "num_env_steps_sampled_lifetime"
    )


@pytest.mark.parametrize(
    "files",
    [
        {"train.yaml": "num_workers: 4\nmodel: resnet\nlr: 0.1\nnum_gpus: 1\n"},
        {"logs/trial/params.json": '{"num_sgd_iter": 3, "lr": 0.1}'},
        {"ci.yml": "steps:\n  - run: make\n    env: {A: 1}\n", "broken.json": "{"},
        {"hyper.yaml": "num_sgd_iter: 3\n", "use.py": "print(load()['num_sgd_iter'])\n"},
    ],
)
def test_other_files_are_left(project, files):
    write(project, files)
    before = snapshot(project)
    assert (migrate(".").status, snapshot(project)) == (0, before)


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": LOADS + "assert yaml.safe_load(open('ppo.yaml'))['num_workers'] == 5\n"},
        {"train.py": LOADS, "sweep.yaml": "parameters:\n  algo.num_workers: [1, 2]\n"},
        {"train.py": LOADS, "debug.yaml": "num_workers: 0\n"},
    ],
)
def test_key_that_something_else_names_is_translated_at_run_time(project, files):
    migrated(project, {"ppo.yaml": "num_workers: 5\nnum_sgd_iter: 3\n", **files})
    assert (project / "ppo.yaml").read_text() == "num_workers: 5\nnum_epochs: 3\n"
    (config,) = configs_of()
    assert (config.num_env_runners, config.num_epochs) == (5, 3)


def test_file_that_is_loaded_for_an_algorithm_of_the_users_own(project):
    script = "import yaml, algos\ndef main():\n    algos.Mine(yaml.safe_load(open('a.yaml')))\nglobals()['main']()\n"
    files = {"algos.py": HEADER + "class Mine(PPO):\n    pass\n", "train.py": script}
    migrated(project, files | {"a.yaml": "num_sgd_iter: 3\nnum_gpus: 0.5\n"})
    (config,) = configs_of()
    assert (config.num_epochs, config.num_gpus_per_learner) == (3, 0.5)


def test_findings_in_yaml_get_a_todo_and_can_be_accepted(project):
    text = (
        "run: PPO\nconfig:\n  note: |\n    horizon: 1\n  horizon: 50\n  model: {use_lstm: true}\n"
    )
    result = migrated(project, {"ppo.yaml": text}, status=1)
    assert [(f["code"], f["line"]) for f in result.json["findings"]] == [("M501", 5), ("M505", 6)]
    assert yaml.safe_load((project / "ppo.yaml").read_text()) == yaml.safe_load(text)
    edit(project / "ppo.yaml", "TODO(migrate M501)", "migrate: ignore[M501]")
    assert migrate("ppo.yaml").codes == ["M505"]


MARKS = {
    "sgd_minibatch_size": 64,
    "num_sgd_iter": 3,
    "num_envs_per_worker": 2,
    "enable_rl_module_and_learner": False,
}
#: Words that mark no config by themselves, and those of them that leave a step.
STEPS = {"horizon": 20, "num_gpus": 2, "model": {"fcnet_activation": "relu"}, "clip_rewards": True}
PLAIN = {"lr": 0.1, "num_workers": 2, "gamma": 0.9, **STEPS}


@given(
    marks=st.sets(st.sampled_from(list(MARKS)), min_size=1),
    plain=st.sets(st.sampled_from(list(PLAIN))),
    name=st.sampled_from(["a.yaml", "a.json"]),
)
def test_renaming_hides_no_step(tmp_path_factory, marks, plain, name):
    folder = tmp_path_factory.mktemp("configs")
    config = {key: value for key, value in (MARKS | PLAIN).items() if key in marks | plain}
    write(folder, {name: yaml.safe_dump(config) if name == "a.yaml" else json.dumps(config)})
    first, second = (migrate(folder).json for _ in range(2))
    assert (second["findings"], second["changed_files"]) == (first["findings"], [])
    reported = " ".join(finding["message"] for finding in first["findings"])
    assert {key for key in STEPS if key in reported} == plain & STEPS.keys()
    if not plain & STEPS.keys():
        assert not yaml.safe_load((folder / name).read_text()).keys() & {*[*MARKS][:3]}


def test_the_only_mark_of_a_config_stays_in_every_file_until_its_step_is_done(project):
    files = {"a.yaml": "num_sgd_iter: 3\nhorizon: 9\n", "b.yaml": "num_sgd_iter: 4\n"}
    assert "M501" in migrated(project, files, status=1).codes
    assert all("num_sgd_iter" in (project / name).read_text() for name in files)
    edit(project / "a.yaml", "TODO(migrate M501)", "migrate: ignore[M501]")
    assert migrate(".").status == 0
    assert all("num_epochs" in (project / name).read_text() for name in files)


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("ppo.yaml", "num_sgd_iter: 3\n lr: [1\n", "M404"),
        ("a2c.json", '{"run": "A2C", "config": {"num_workers": 1}}', "M510"),
        ("a.ipynb", notebook("import ray", "%time algo = PPOTrainer(config)"), "M404"),
        ("a.ipynb", notebook("import ray", "print 'custom_model'"), "M404"),
        ("a.ipynb", b'{"cells": [{"source": "import ray"', "M401"),
        ("a.ipynb", b'{"worksheets": [{"input": "import ray"}]}', "M401"),
    ],
)
def test_what_cannot_be_rewritten_is_reported_and_left(project, name, content, code):
    write(project, {name: content})
    before = snapshot(project)
    result = migrate(".")
    assert (result.status, result.codes, snapshot(project)) == (1, [code], before)


@pytest.mark.parametrize(
    "layout", [{}, {"indent": None}, {"indent": 4, "ensure_ascii": True}, {"sort_keys": True}]
)
def test_notebook_keeps_its_layout(project, layout):
    cells = ["%%capture\n" + IMPORTS + "# é\n!ls", "", CLASS.strip() + "\n", "Net?"]
    migrated(project, {"a.ipynb": notebook(*cells, **layout)})
    after = cells_of(project / "a.ipynb")
    assert (project / "a.ipynb").read_bytes() == notebook(*after, **layout)
    assert after[0].startswith("%%capture\n")
    assert after[0].endswith("# é\n!ls")
    assert after[1::2] == ["", "Net?"]
    names = {}
    exec(after[0].removeprefix("%%capture").removesuffix("!ls") + after[2], names)
    assert hasattr(names["Net"], "compute_values")


def test_finding_in_a_notebook_has_its_cell_and_line(project):
    cells = [HEADER, "!ls", "%%time\nPPO({\n  'num_workers': 1,\n  'soft_horizon': 5,\n})"]
    write(project, {"a.ipynb": notebook(*cells)})
    assert "a.ipynb:cell 3:4: M501" in run(".", "--check").out
    (finding,) = migrated(project, {}, status=1).json["findings"]
    line = cells_of(project / "a.ipynb")[finding["cell"] - 1].splitlines()[finding["line"] - 1]
    assert line.startswith("  'soft_horizon': 5,  # TODO(migrate M501)")
