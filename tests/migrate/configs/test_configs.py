"""However a config is written, RLlib gets the values that it had, and other dicts are left."""

import json
import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.rllib.algorithms import appo, dqn, impala  # noqa: F401

from rlmodule_rnn.ported import BuiltInModel
from tests.support.cli import MODEL, migrate, snapshot, write
from tests.support.scripts import HEADER, configs_of, migrated, run_script

SCHEDULE = [[0, 0.01], [500, 0.001]]
# old key: (the old builder method, its keyword there, a value, the attribute now, its value)
SETTINGS = {
    "num_workers": ("rollouts", "num_rollout_workers", 4, "num_env_runners", 4),
    "num_envs_per_worker": ("rollouts", None, 5, "num_envs_per_env_runner", 5),
    "ignore_worker_failures": ("rollouts", None, True, "ignore_env_runner_failures", True),
    "num_cpus_per_worker": ("resources", None, 3, "num_cpus_per_env_runner", 3),
    "num_gpus": ("resources", None, 0.5, "num_gpus_per_learner", 0.5),
    "sgd_minibatch_size": ("training", None, 77, "minibatch_size", 77),
    "num_sgd_iter": ("training", None, 7, "num_epochs", 7),
    "lambda": ("training", "lambda_", 0.8, "lambda_", 0.8),
    "lr_schedule": ("training", None, SCHEDULE, "lr", SCHEDULE),
    "entropy_coeff_schedule": ("training", None, SCHEDULE, "entropy_coeff", SCHEDULE),
    "evaluation_num_workers": ("evaluation", None, 2, "evaluation_num_env_runners", 2),
    "enable_connectors": ("rollouts", None, False, "enable_env_runner_and_connector_v2", True),
    "_enable_new_api_stack": ("experimental", None, False, "enable_rl_module_and_learner", True),
    "soft_horizon": ("rollouts", None, False, "gamma", 0.99),
    "model": ("training", None, {"fcnet_hiddens": [9]}, "gamma", 0.99),
}


def items(texts, layout):
    if layout == "one line" or not texts:
        return ", ".join(texts)
    if layout == "visual":
        return ",\n    ".join(texts)
    return "\n" + "".join(f"    {t},{'  # note, (why)' * (layout == 'noted')}\n" for t in texts)


def builder(values, layout):
    calls = {}
    for key, value in values.items():
        method, keyword, *_ = SETTINGS[key]
        calls.setdefault(method, []).append(f"{keyword or key}=({value!r})")
    calls = [f".{method}({items(given, layout)})" for method, given in calls.items()]
    return {
        "one line": f"PPOConfig(){''.join(calls)}.build()",
        "visual": "PPOConfig() \\\n" + "".join(f"  {c} \\\n" for c in calls) + "  .build()",
        "noted": "config = PPOConfig()\n" + "".join(f"config{c}\n" for c in calls) + "PPO(config)",
        "lines": "algo = (\n  PPOConfig()\n" + "".join(f"  {c}\n" for c in calls) + "  .build()\n)",
    }[layout]


def literal(values, layout):
    return "{" + items([f"{key!r}: {value!r}" for key, value in values.items()], layout) + "}"


def assignments(values):
    return "".join(f"    config[{key!r}] = {value!r}\n" for key, value in values.items())


STYLES = {
    "builder": builder,
    "literal": lambda v, layout: f"tune.run('PPO', config={literal(v, layout)})",
    "merged": lambda v, layout: (
        f"base = {literal(v, layout)}\ntune.Tuner(PPO, param_space=dict({{**base}}, seed=1))"
    ),
    "assigned": lambda v, _: f"config = {{}}\nif PPO:\n{assignments(v)}PPO(config=config)",
    "defaults": lambda v, _: (
        "from ray.rllib.agents import ppo\ndef make():\n"
        f"    config = ppo.DEFAULT_CONFIG.copy()\n{assignments(v)}    return config\n"
        "ppo.PPOTrainer(make())"
    ),
    "items of an object": lambda v, _: (
        f"config = PPOConfig()\nif PPO:\n{assignments(v)}PPO(config)"
    ),
    "parameter": lambda v, layout: f"def go(c):\n    PPO(c)\ngo({literal(v, layout)})",
    "spread": lambda v, layout: (
        f"given = {literal(v, layout)}\nPPOConfig().training(gamma=0.99, **given).build()"
    ),
    "yaml": lambda v, _: "import yaml\nPPO(yaml.safe_load(open('ppo.yaml')))",
    "json": lambda v, _: "import json\ntune.run('PPO', config=json.load(open('ppo.json')))",
}


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(sorted(SETTINGS)), unique=True, max_size=6),
    st.sampled_from(["builder"] * 3 + sorted(STYLES)),
    st.sampled_from(["one line", "lines", "noted", "visual"]),
)
def test_settings_arrive_however_they_are_written(tmp_path_factory, keys, style, layout):
    keys = list(dict.fromkeys([*keys[:2], "num_sgd_iter", *keys[2:]]))
    values = {key: SETTINGS[key][2] for key in keys}
    script = HEADER + STYLES[style](values, layout) + "\n"
    data = {"yaml": {"ppo.yaml": yaml.dump(values)}, "json": {"ppo.json": json.dumps(values)}}
    folder = tmp_path_factory.mktemp("style")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        migrated(folder, {"train.py": script.encode(), **data.get(style, {})})
        (config,) = configs_of()
    assert {key: getattr(config, SETTINGS[key][3]) for key in keys} == {
        key: SETTINGS[key][4] for key in keys
    }
    spec = config.get_rl_module_spec()
    assert spec.module_class is BuiltInModel
    assert spec.model_config.get("fcnet_hiddens") == ([9] if "model" in keys else None)
    assert (folder / "train.py").read_text().count("# note") == script.count("# note")


NETS = MODEL + "\n\nclass Wide(Net):\n    pass\n"
REGISTER = """\
from ray.rllib.models import ModelCatalog
from nets import Net, Wide
ModelCatalog.register_custom_model("net", Net)
ModelCatalog.register_custom_model("wide", Wide)
"""


def models_of(config):
    specs = getattr(config._rl_module_spec, "rl_module_specs", {"": config._rl_module_spec})
    return " ".join(spec.module_class.__name__ for spec in specs.values())


@pytest.mark.parametrize(
    ("script", "expected", "is_direct"),
    [
        ("PPO({'model': {'custom_model': 'wide'}})", ["Wide"], True),
        ("PPOConfig().training(model=dict(custom_model=Net)).build()", ["Net"], True),
        ("m = {'custom_model': 'net'}\nPPO({'model': m})", ["Net"], True),
        (
            "PPOConfig().multi_agent(policy_mapping_fn=lambda a, e, w: a, policies={\n"
            "  'a': (None, None, None, {'model': {'custom_model': 'net'}}),\n"
            "  'b': (None, None, None, {})}).build()",
            ["Net BuiltInModel"],
            True,
        ),
        (
            "for n in ['net', 'wide']:\n  PPO({'model': {'custom_model': n}})",
            ["Net", "Wide"],
            False,
        ),
        (
            "def go(name='net'):\n  PPO({'model': {'custom_model': name}})\n"
            "go()\nglobals()['go']('wi' + 'de')",
            ["Net", "Wide"],
            False,
        ),
        (
            "c = PPOConfig()\nif not PPO:\n  c.training(model={'custom_model': 'net'})\nc.build()",
            ["BuiltInModel"],
            False,
        ),
        (
            "def make(plain):\n  c = PPOConfig()\n  if plain:\n    return c\n"
            "  return c.training(model={'custom_model': 'net'})\nmake(True).build()",
            ["BuiltInModel"],
            False,
        ),
        (
            "c = {'num_workers': 0}\nif not PPO:\n  c.update({'model': {'custom_model': 'net'}})\nPPO(c)",
            ["BuiltInModel"],
            False,
        ),
        (
            "c = {'model': {'custom_model': 'net'}}\nPPO(c)\nc['model']['custom_model'] = 'wide'\nPPO(c)",
            ["Net", "Wide"],
            False,
        ),
        (
            "tune.run('APPO', config={'model': {'custom_model': tune.grid_search(['net', 'wide'])}})",
            ["Net", "Wide"],
            False,
        ),
        ("PPO({'model': {'custom_model': 'nets.Wide'}})", ["Wide"], False),
        ("PPO(env='CartPole-v1')", ["BuiltInModel"], False),
        ("PPOConfig().from_dict({'model': {'custom_model': 'net'}}).build()", ["Net"], False),
    ],
)
def test_each_config_gets_its_own_model(project, script, expected, is_direct):
    migrated(project, {"nets.py": NETS, "train.py": f"{HEADER}{REGISTER}{script}\n"})
    assert list(map(models_of, configs_of())) == expected
    assert ("RLModuleSpec(" in (project / "train.py").read_text()) == is_direct


@pytest.mark.parametrize(
    "imports",
    ["import lib.nets", "from lib import nets", "from lib.nets import WIDTH", "import names"],
)
def test_class_is_found_from_another_file(project, imports):
    register = (
        "from ray.rllib.models import ModelCatalog\nModelCatalog.register_custom_model('n', Net)\n"
    )
    elsewhere = imports == "import names"
    files = {
        "lib/__init__.py": "",
        "lib/nets.py": MODEL + "WIDTH = 3\n" + register * (not elsewhere),
        "names.py": ("from lib.nets import Net\n" + register) * elsewhere,
        "train.py": f"{HEADER}{imports}\nconfigure = 1\nPPO({{'model': {{'custom_model': 'n'}}}})\n",
    }
    migrated(project, files)
    assert list(map(models_of, configs_of())) == ["Net"]
    assert "RLModuleSpec(module_class=" in (project / "train.py").read_text()


@pytest.mark.parametrize(
    "loop",
    [
        "for name, cls in [('Net', Net), ('Wide', Wide)]:",
        "for name, cls in {'Net': Net, 'Wide': Wide}.items():",
        "for cls in (Net, Wide):\n    name = cls.__name__",
    ],
)
def test_names_registered_in_a_loop_keep_their_classes(project, loop):
    register = REGISTER.partition("ModelCatalog.")[0] + loop
    register += "\n    ModelCatalog.register_custom_model(name, cls)\n"
    script = HEADER + register + "PPO({'model': {'custom_model': 'Wide'}})\n"
    migrated(project, {"nets.py": NETS, "train.py": script})
    assert list(map(models_of, configs_of())) == ["Wide"]
    assert "module_class=Wide" in (project / "train.py").read_text()


def test_search_spaces_stay_visible_to_tune(project):
    migrated(
        project,
        """
        from ray.tune.schedulers import PopulationBasedTraining
        pbt = PopulationBasedTraining("timesteps_total", hyperparam_mutations={"num_sgd_iter": [1]})
        assert (pbt._time_attr, [*pbt._hyperparam_mutations]) == (
            "num_env_steps_sampled_lifetime", ["num_epochs"]
        )
        config = PPOConfig().training(
            num_sgd_iter=tune.grid_search([1, 2]),
            model={"use_lstm": True, "lstm_cell_size": tune.grid_search([8, 16])},
        )
        tune.Tuner("PPO", param_space=config.to_dict())
        """,
    )
    specs = [(config.num_epochs, config.get_rl_module_spec()) for config in configs_of()]
    found = {(n, s.model_config["use_lstm"], s.model_config["lstm_cell_size"]) for n, s in specs}
    assert found == {(1, True, 8), (1, True, 16), (2, True, 8), (2, True, 16)}


@pytest.mark.parametrize(
    "use",
    [
        "def size(num_workers, **rest):\n  return num_workers\nseen = size(**config)",
        "key = 'num_' + 'workers'\nseen = config[key]",
        "(seen,) = [v for k, v in config.items() if k == 'num_workers']",
        "import types\nseen = types.SimpleNamespace(**config).num_workers",
        "config['env_config'] = dict(config)\nseen = eval('config[\"env_config\"][\"num_workers\"]')",
        "from other import workers\nseen = workers(config)",
        "class Job:\n  def __init__(self, c):\n    self.c = c\n  def n(self):\n"
        "    return self.c.get('num_workers', 0)\nseen = Job(config).n()",
        "seen = 4 if 'num_workers' in config else 0",
    ],
)
def test_code_that_reads_a_setting_still_finds_it(project, use):
    script = f"{HEADER}config = {{'num_workers': 4, 'num_sgd_iter': 2}}\n{use}\nassert seen == 4\nPPO(config)\n"
    migrated(project, {"train.py": script, "other.py": "workers = lambda c: c['num_workers']\n"})
    (config,) = configs_of()
    assert (config.num_env_runners, config.num_epochs) == (4, 2)


def test_builder_keywords_that_would_be_forgotten(project):
    migrated(project, "PPOConfig().framework('tf2').training(vf_share_layers=True).build()\n")
    (config,) = configs_of()
    assert config.framework_str == "torch"
    assert config.get_rl_module_spec().model_config["vf_share_layers"] is True


def test_multiagent_part_of_the_old_defaults(project):
    migrated(
        project,
        """
        from ray.rllib.agents.ppo import DEFAULT_CONFIG
        config = DEFAULT_CONFIG.copy()
        config["multiagent"]["policies"] = {"a", "b"}
        config["multiagent"].update(policy_mapping_fn=lambda agent: agent.lower())
        PPO(config)
        """,
    )
    (config,) = configs_of()
    assert (sorted(config.policies), config.policy_mapping_fn("B", None)) == (["a", "b"], "b")


def test_config_that_is_only_returned_is_finished_there(project):
    body = "PPOConfig().rollouts(num_rollout_workers=5, observation_filter='MeanStdFilter')"
    migrated(project, f"def make():\n    return {body}\n")
    config = run_script()["make"]()
    assert (config.num_env_runners, models_of(config)) == (5, "BuiltInModel")
    assert config._env_to_module_connector is not None


def test_other_algorithms_keep_their_own_modules(project):
    migrated(project, "tune.run('SAC', config={'num_workers': 3, 'learning_starts': 17})\n")
    (config,) = configs_of()
    assert (config.num_env_runners, config.num_steps_sampled_before_learning_starts) == (3, 17)
    assert config._rl_module_spec is None


@pytest.mark.parametrize(
    "script",
    [
        "loader = dict(num_workers=4, model='resnet', horizon=3)\nprint(loader['num_workers'])",
        "PPOConfig().environment('CartPole-v1').env_runners(num_env_runners=1).build_algo()",
        "PPOConfig().rl_module(model_config={'use_lstm': True}).build()",
        "def fit(c):\n  tune.report({'episode_reward_mean': c['num_workers']})\n"
        "tune.run(fit, config={'num_workers': 2}, stop={'episode_reward_mean': 1})",
        "log = {'episode_reward_mean': 1.0, 'timesteps_total': 2}\nprint(log['timesteps_total'])",
        "from stable_baselines3 import PPO\nPPO({'num_workers': 1}, learning_starts=3)",
        "hyper = {'num_sgd_iter': 3}\nprint(hyper['num_sgd_iter'])",
    ],
)
def test_what_is_not_an_old_config_is_left(project, script):
    write(project, {"train.py": HEADER + script + "\n", "net.py": MODEL})
    before = (project / "train.py").read_bytes()
    assert migrate(".").codes == []
    assert (project / "train.py").read_bytes() == before


def test_config_of_an_unported_model_is_left_whole(project):
    script = (
        "from ray.rllib.models.tf.tf_modelv2 import TFModelV2\nclass Old(TFModelV2): pass\n"
        "PPO({'num_workers': 1, 'framework': 'tf', 'model': {'custom_model': Old}})\n"
    )
    assert migrated(project, script, status=1).codes == ["M101", "M210"]
    assert script.splitlines()[-1] in (project / "train.py").read_text()


def test_rewrites_can_be_chosen(project):
    write(
        project,
        {
            "train.py": HEADER
            + "tune.run('PPO', config={'num_sgd_iter': 1}, stop={'timesteps_total': 2})\n"
        },
    )
    assert migrate(".", "--ignore", "M010").codes == ["M501"]
    text = (project / "train.py").read_text()
    assert "config={'num_sgd_iter': 1}, stop={'num_env_steps_sampled_lifetime': 2}" in text


@pytest.mark.parametrize("width", [79, 100])
def test_clean_files_stay_clean_under_ruff(project, width):
    def ruff(*arguments):
        command = [sys.executable, "-m", "ruff", *arguments, "--no-cache"]
        return subprocess.run(command, capture_output=True, text=True)

    rules = f"line-length = {width}\nlint.select = ['E', 'F', 'I', 'TD']\n"
    script = REGISTER + (
        "algo = PPO({'num_sgd_iter': 3, 'soft_horizon': True, 'model': {'custom_model': 'net'}})\n"
        "print(algo.train()['episode_reward_mean'], algo.compute_single_action([0.0, 0.0]))\n"
    )
    write(project, {"ruff.toml": rules, "nets.py": NETS, "train.py": HEADER + script})
    ruff("check", "--fix", "--ignore=E402")
    ruff("format")
    assert ruff("check").returncode == 0
    assert migrated(project, {}, status=1).codes == ["M501"]
    assert (ruff("check").stdout, ruff("format", "--check").returncode) == (
        "All checks passed!\n",
        0,
    )


@pytest.mark.parametrize(
    "saved_as", [lambda text: text.replace("\n", "\r\n"), lambda text: "\ufeff" + text]
)
def test_script_stays_as_it_was_saved(project, saved_as):
    script = HEADER + "# é\n" + builder({k: v[2] for k, v in SETTINGS.items()}, "lines") + "\n"
    migrated(project, {"plain.py": script.encode(), "saved.py": saved_as(script).encode()})
    files = {path.name: data.decode() for path, data in snapshot(project).items()}
    assert files["saved.py"] == saved_as(files["plain.py"]) != saved_as(script)
