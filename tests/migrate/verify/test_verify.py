"""`migrate verify` can fail, says why, and is safe on code that misbehaves."""

import shutil

import pytest

from tests.support.cli import FIXTURES, MODEL, ROOT, edit, migrate, run, write

FORWARD = "        return self.run_forward(batch)"
VALUES = "        return self.run_value_function(batch, embeddings)"
STATE = "return self.state_as_dict(self.initial_state_list())"

# name -> (file, class, old text, new text, words of the reason)
FAULTS = {
    "swapped state": ("recurrent", "Tutorial", "[h[0], c[0]]", "[c[0], h[0]]", "state 0"),
    "dropped mask": (
        "masked",
        "MaskedLstm",
        ' + torch.log(self.fold_time(self.obs_from(batch))["action_mask"])',
        "",
        "logits",
    ),
    "time axis scrambled in the body": (
        "recurrent",
        "Tutorial",
        "return self.pi(self._features),",
        "return self.pi(self._features).transpose(0, 1),",
        "on whole sequences",
    ),
    "time axis scrambled at the boundary": (
        "recurrent",
        "Tutorial",
        FORWARD,
        "        out = self.run_forward(batch)\n"
        '        x = out["action_dist_inputs"]\n'
        '        return {**out, "action_dist_inputs": x.transpose(0, 1).reshape(x.shape)}',
        "on a padded batch",
    ),
    "stale value": (
        "recurrent",
        "Tutorial",
        VALUES,
        '        return self.value_function()[:1].expand(batch["obs"].shape[:2])',
        "values in rollouts",
    ),
    "time axis scrambled in the direct form": (
        "masked",
        "MaskedLstm",
        "features = y.reshape(-1, 8)",
        "features = y.transpose(0, 1).reshape(-1, 8)",
        "on whole sequences",
    ),
    "zeroed initial state": (
        "recurrent",
        "Tutorial",
        STATE,
        "return self.state_as_dict([0 * x for x in self.initial_state_list()])",
        "initial state 0",
    ),
    "state that is not carried": (
        "recurrent",
        "Tutorial",
        FORWARD,
        '        return {**self.run_forward(batch), "state_out": batch["state_in"]}',
        "state 0",
    ),
    "slightly other constant": ("nested", "Embedder", '"x"] *= 2', '"x"] *= 2.01', "logits"),
    "other layer size": (
        "recurrent",
        "Cell",
        "nn.Linear(8, 1)",
        "nn.Linear(8, 2)",
        "size mismatch",
    ),
    "cut gradient": (
        "recurrent",
        "Tutorial",
        "self.vf(self._features)",
        "self.vf(self._features.detach())",
        "gradients",
    ),
    "other dropout rate": ("recurrent", "Dropper", "0.3", "0.4", "training mode"),
    "other noise": ("recurrent", "Noisy", "randn_like", "rand_like", "logits"),
    "changed batch": (
        "recurrent",
        "Tutorial",
        FORWARD,
        '        out = self.run_forward(batch)\n        batch["obs"] = batch["obs"] * 1\n'
        '        batch["mine"] = 1\n        return out',
        "changes the batch",
    ),
    "fault in a helper file": (
        "family/mixins",
        "Leaf",
        "self.decay * state",
        "-self.decay * state",
        "logits",
    ),
    "fault in a class that needed no rewriting": (
        "family/leaves",
        "Leaf",
        "head(memory)",
        "head(-memory)",
        "logits",
    ),
    "port that cannot be imported": (
        "recurrent",
        "Cell",
        "class Cell(PortedModule",
        "class Cell(Nothing, PortedModule",
        "imported",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_planted_fault_is_different(zoo, tmp_path, fault):
    file, name, old, new, words = FAULTS[fault]
    copy = shutil.copytree(zoo, tmp_path / "zoo")
    edit(copy / f"{file}.py", old, new)
    result = migrate("verify", copy, "--class", name)
    assert (result.status, result.verdicts[name]["status"]) == (1, "different")
    assert words in " ".join(result.verdicts[name]["reasons"])


def test_difference_names_the_place_and_the_size(project):
    write(project, {"net.py": MODEL})
    migrate(".")
    edit(project / "net.py", "embeddings[:, 0]", "embeddings[:, 0] + 0.5")
    result = run("verify", ".")
    assert "values in rollouts: off by up to 0.5, first in episode 1 at step 0" in result.out


def test_demo_project_with_its_real_envs(project):
    shutil.copytree(ROOT / "examples" / "legacy_project", project, dirs_exist_ok=True)
    result = migrate("./models", "--verify")
    assert result.status == 0
    assert [v["ran_with"]["real_episodes"] for v in result.verdicts.values()] == [True] * 3


def test_generic_spaces_are_found_and_named(project):
    sized = MODEL.replace("obs_space.shape[0], num_outputs + 1", "37, 12")
    write(project, {"sized.py": sized, "masked.py": (FIXTURES / "zoo/masked.py").read_bytes()})
    verdicts = migrate(".", "--verify").verdicts
    assert {v["status"] for v in verdicts.values()} == {"equivalent"}
    assert verdicts["Net"]["ran_with"]["observation_space"] == "Box((37,))"
    assert verdicts["Net"]["ran_with"]["action_space"] == "Discrete(11)"
    assert "action_mask" in verdicts["SoftmaxMask"]["ran_with"]["observation_space"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", '{"custom_model_config": {"scale": 1e-1}}'),
        ("bom.json", b'\xef\xbb\xbf{"custom_model_config": {"scale": 0.1}}\r\n'),
        ("config.yaml", "model:\n  custom_model_config: {scale: 1e-1}\nlr: 3\n"),
        (
            "tune.yml",
            "run1:\n  run: PPO\n  config:\n    model: {custom_model_config: {scale: 0.1}}\n",
        ),
        ("config.toml", "[custom_model_config]\nscale = 0.1\n"),
    ],
)
def test_model_config_file(project, name, content):
    model = MODEL.replace("name):", "name, scale):\n        assert scale == 0.1")
    write(project, {"net.py": model, name: content})
    flags = ("--model-config", name, "--env", "CartPole-v1", "--ignore", "M505")
    result = migrate(".", "--verify", *flags)
    assert result.status == 0, result.out
    assert result.verdicts["Net"]["ran_with"]["observation_space"] == "Box((4,))"


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("enviroment = 'x'", "Did you mean 'env"),
        ("env = 3", "cannot be a int"),
        ("action-space = 'Discrete(2)'", "both"),
        ("model-config = 'missing.json'", "cannot be read"),
        ("= broken", "cannot be read"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(project, table, words):
    write(project, {"net.py": MODEL, "pyproject.toml": f"[tool.migrate]\n{table}\n"})
    result = run(".", "--verify")
    assert result.status == 2
    assert words in result.err
    assert (project / "net.py").read_text() == MODEL


SCRIPTS = {
    "bare": "import ray\nfrom ray import tune\nray.init()\ntune.run('PPO')\n",
    "through a function": "import ray\ndef main():\n    ray.init()\nmain()\n",
    "under another name": "from ray import init as start\nstart()\n",
    "through an algorithm": "from ray.rllib.algorithms.ppo import PPOConfig\n"
    "algo = PPOConfig().environment('CartPole-v1').build()\nwhile True:\n    algo.train()\n",
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_script_is_verified_without_its_training(project, script):
    write(project, {"train.py": MODEL + SCRIPTS[script] + "open('results', 'w')\n"})
    result = migrate(".", "--verify")
    assert (result.status, result.verdicts["Net"]["status"]) == (0, "equivalent")
    assert not (project / "results").exists()


def test_misbehaving_models_do_not_stop_the_others(project):
    def doing(name, statement):
        return MODEL.replace("class Net", f"class {name}").replace(
            "        self._out =", f"        {statement}\n        self._out ="
        )

    write(
        project,
        {
            "a.py": doing("Hangs", "while True: pass"),
            "b.py": doing("Exits", "raise SystemExit(3)"),
            "c.py": doing("Vanishes", "__import__('os')._exit(0)"),
            "d.py": doing("Hoards", "self.hoard = [torch.ones(2**27) for _ in range(8)]"),
            "f.py": doing("Counts", "self.head.bias.data += 1"),
            "g.py": doing("OneRow", "assert len(input_dict['obs']) == 1"),
            "e.py": doing("Prints", "print('noise')"),
            "pyproject.toml": "[tool.migrate]\nmemory-limit = 1\n[tool.migrate.classes.Hangs]\ntimeout = 3\n",
        },
    )
    result = migrate(".", "--verify")
    reasons = {
        name: " ".join(v["reasons"])
        for name, v in result.verdicts.items()
        if v["status"] == "not checked"
    }
    assert "still running after 3 seconds" in reasons["Hangs"]
    assert "exit(3)" in reasons["Exits"]
    assert "keeps state on itself" in reasons["Counts"]
    assert "as the legacy model does" in reasons["OneRow"]
    assert "exited" in reasons["Vanishes"]
    assert "out of memory" in reasons["Hoards"]
    assert (result.status, result.verdicts["Prints"]["status"]) == (1, "equivalent")


def test_missing_package_matters_only_if_the_class_needs_it(project):
    needs = MODEL.replace("class Net", "class Needs").replace("torch.tanh", "absent_package.f")
    write(
        project,
        {"a.py": "import absent_package\n" + MODEL, "b.py": "import absent_package\n" + needs},
    )
    verdicts = migrate(".", "--verify").verdicts
    assert "Ran without absent_package, which is not installed." in verdicts["Net"]["notes"]
    assert verdicts["Needs"]["status"] == "not checked"
    assert "No module named 'absent_package'" in verdicts["Needs"]["reasons"][0]


def test_equal_outputs_do_not_excuse_a_file_that_cannot_be_imported(project):
    write(
        project,
        {
            "net.py": "from ray.rllib.agents.qmix.mixers import QMixer\n"
            + MODEL
            + "MIXER = QMixer\n"
        },
    )
    migrate(".")
    result = migrate("verify", ".")
    assert (result.status, result.verdicts["Net"]["status"]) == (1, "equivalent")
    assert "ray.rllib.agents" in result.verdicts["Net"]["problems"][0]


@pytest.mark.parametrize("part", ["", "family"])
@pytest.mark.slow
def test_copy_is_verified_against_the_folder_it_came_from(project, part):
    shutil.copytree(FIXTURES / "zoo/family", project / "old/family")
    assert migrate(project / "old" / part, "--out", "new").status == 0
    shutil.rmtree(project / "new" / ".migrate")
    command = ("verify", "new", "--legacy", project / "old" / part, "--class", "ScaledLeaf")
    flags = ("--env", "CartPole-v1")
    assert migrate(*command, *flags).verdicts["ScaledLeaf"]["status"] == "equivalent"
    edit(next((project / "new").rglob("mixins.py")), '"scale": 3', '"scale": 4')
    assert migrate(*command, *flags).verdicts["ScaledLeaf"]["status"] == "different"


def test_class_added_after_the_first_run_has_its_own_original(project):
    write(project, {"net.py": MODEL})
    migrate(".")
    with (project / "net.py").open("a") as file:
        file.write(MODEL.replace("class Net", "class Later"))
    result = migrate(".", "--verify")
    assert result.classes == {"Net": "already ported", "Later": "ported"}
    assert [v["status"] for v in result.verdicts.values()] == ["equivalent"] * 2


def test_nothing_to_compare_is_never_success(project):
    write(project, {"net.py": MODEL})
    assert "not ported yet" in migrate("verify", ".").verdicts["Net"]["reasons"][0]
    migrate(".")
    assert "The classes are: Net" in run("verify", ".", "--class", "Other").err
    assert (
        "cannot be made"
        in migrate("verify", ".", "--env", "Nowhere-v0").verdicts["Net"]["reasons"][0]
    )
    shutil.rmtree(project / ".migrate")
    result = migrate("verify", ".")
    assert result.status == 1
    assert "--legacy" in result.verdicts["Net"]["reasons"][0]
    (project / "net.py").unlink()
    assert run("verify", ".").status == 2
