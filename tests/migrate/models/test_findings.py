"""Each finding has its code, its line and, if it needs a person, a TODO on that line."""

import subprocess
import sys

import pytest

from migrate.codes import RULES, Level
from tests.support.cli import CLASS, IMPORTS, MODEL, edit, migrate, run, snapshot, write

IN_FORWARD = "        self._out ="
IN_INIT = "        self.head ="


def inserted(before, line, header=""):
    return header + MODEL.replace(before, f"        {line}  # here\n{before}")


def method(signature, body="return self._out * 2"):
    return f"{MODEL}\n    def {signature}:  # here\n        {body}\n"


def trains(script):
    return f"from ray import tune\nfrom ray.rllib.algorithms.ppo import PPO, PPOConfig\n{script}\n"


def callbacks(signature):
    header = "from ray.rllib.algorithms.callbacks import DefaultCallbacks\n"
    return f"{header}class Mine(DefaultCallbacks):\n    def {signature}:  # here\n        print()\n"


# The finding belongs on the line marked "here".
UNDER_DQN = "from ray import tune\ntune.run('DQN', config={'model': {'custom_model': Net}})\n"
CASES = {
    "M101": "from ray.rllib.models.tf.tf_modelv2 import TFModelV2\nclass Net(TFModelV2):  # here\n    pass\n",
    "M102": "from ray.rllib.agents.ddpg.ddpg_torch_model import DDPGTorchModel as D\nclass Net(D):  # here\n    pass\n",
    "M103": "from ray.rllib.models.torch.recurrent_net import LSTMWrapper as W\nclass Net(W):  # here\n    pass\n",
    "M105": inserted(
        IN_INIT,
        "DDPGTorchModel()",
        "from ray.rllib.agents.ddpg.ddpg_torch_model import DDPGTorchModel\n",
    ).replace("  # here", "")
    + "class Child(Net):  # here\n    pass\n",
    "M106": inserted("        TorchModelV2.__init__", "width = self.num_outputs"),
    "M107": IMPORTS
    + "class Mixin:\n    def setup(self): pass\nclass Other(Mixin): pass\n"
    + CLASS.replace("(TorchModelV2, nn.Module):", "(Mixin, TorchModelV2, nn.Module):  # here"),
    "M108": "from elsewhere import Base\n"
    + CLASS.replace("(TorchModelV2, nn.Module):", "(Base):  # here"),
    "M110": MODEL.replace(", nn.Module):", "):  # here").replace(
        "action_space, num_outputs, model_config, name)\n",
        "action_space, self.num_outputs, model_config, name)\n",
    ),
    "M201": method("custom_loss(self, policy_loss, loss_inputs)") + UNDER_DQN,
    "M202": MODEL
    + "from ray.rllib.models.tf.tf_action_dist import Categorical\nclass Mine(Categorical):  # here\n    pass\n",
    "M203": method("central_value_function(self, obs, others)"),
    "M204": MODEL.replace("nn.Module):", "nn.Module):  # here").replace(
        '["obs"]', '["obs"].unbatch_all()'
    ),
    "M205": MODEL.replace("nn.Module):", "nn.Module):  # here").replace("value_function", "other"),
    "M206": inserted(IN_INIT, "self.shared = SHARED").replace(
        "\n\nclass", "SHARED = nn.Sequential(nn.Linear(2, 2))\nclass"
    )
    + UNDER_DQN.replace("DQN", "APPO"),
    "M207": inserted(IN_FORWARD, "other = input_dict['opponent_obs']"),
    "M208": inserted(
        IN_INIT, "self.gate = GRUGate(2)", "from ray.rllib.models.torch.modules import GRUGate\n"
    ),
    "M209": "from ray.rllib.utils.torch_ops import Swish  # here\n" + MODEL + "ACT = Swish\n",
    "M210": MODEL + "config = {\n    'custom_model': 'net',  # here\n}\n",
    "M211": "import gym\n"
    + MODEL
    + "class Env(gym.Env):\n    def reset(self):  # here\n        pass\n",
    "M212": inserted(IN_FORWARD, "self.convert(state)"),
    "M214": MODEL.replace(IN_INIT, f"        self.config = 1\n        helper(self)\n{IN_INIT}")
    + "def helper(model):\n    return model.config  # here\n",
    "M215": inserted(IN_FORWARD, "print([hasattr(self, key) for key in ('config', 'cfg')])"),
    "M301": inserted(IN_FORWARD, "self.train(input_dict.is_training)"),
    "M302": MODEL + "    LAYERS = {'first': nn.Linear(2, 2)}  # here\n",
    "M303": inserted(IN_FORWARD, "before = input_dict['prev_actions']"),
    "M304": method("metrics(self)") + UNDER_DQN,
    "M501": trains("PPO({\n    'soft_horizon': True,  # here\n})"),
    "M502": trains("tune.run('PPO', stop={\n    'sampler_perf/mean_env_wait_ms': 1,  # here\n})"),
    "M503": callbacks("on_postprocess_trajectory(self, *, postprocessed_batch, **kwargs)"),
    "M504": trains("tune.run('PPO', config={'num_workers': 1}, resume=True)  # here"),
    "M505": trains("SETTINGS = {\n    'sgd_minibatch_size': 32,  # here\n}"),
    "M506": trains(
        "class Mine(PPO):\n    def get_default_policy_class(self):  # here\n        pass"
    ),
    "M510": trains("tune.run('A2C', config={'num_workers': 1})  # here"),
    "M511": trains("tune.run(\n    'PPO',\n    upload_dir='s3://runs',  # here\n)"),
    "M512": callbacks("on_episode_end(self, *, worker, episode, **kwargs)")
    .replace("  # here", "")
    .replace("print()", "episode.batch_builder  # here"),
    "M513": trains("def play(algo):\n    algo.compute_single_action(0)  # here"),
    "M514": trains("def peek(algo):\n    return algo.get_policy().model  # here"),
    "M515": "from ray.rllib import MultiAgentEnv\nclass Env(MultiAgentEnv):  # here\n    pass\n",
    "M516": "import gym\n"
    + MODEL
    + "class Env(gym.Env):\n    def observe(self):\n        obs = {'a': np.zeros(2)}  # here\n"
    "        assert obs in self.observation_space\n",
    "M520": trains("PPOConfig().rollouts().update_from_dict(eval(input())).build()  # here"),
    "M521": trains(
        "algo = PPO({'multiagent': {'policy_mapping_fn': lambda agent: 'all'}})\n"
        "algo.train()['env_runners']['module_episode_returns_mean']  # here"
    ),
    "M523": trains("PPO({\n    'num_workers': 1,\n    'optimizer': {'eps': 1},  # here\n})"),
    "M305": MODEL.replace("nn.Module):", "nn.Module):  # here") + "    config = 1\n",
}
TESTED_ELSEWHERE = {
    "M104",
    "M109",
    "M111",
    "M213",
    "M401",
    "M402",
    "M403",
    "M404",
    "M405",
    "M406",
    "M522",
}


def test_every_finding_has_a_case():
    findings = {
        code for code, rule in RULES.items() if rule.level is not Level.REWRITE and code[0] == "M"
    }
    assert CASES.keys() | TESTED_ELSEWHERE == findings


@pytest.mark.parametrize("code", CASES)
def test_finding(project, code):
    write(project, {"net.py": CASES[code]})
    manual = RULES[code].level is Level.MANUAL

    def marked_line(result):
        (finding,) = (f for f in result.json["findings"] if f["code"] == code)
        assert (finding["path"], bool(finding["fix"])) == ("net.py", True)
        return (project / "net.py").read_text().splitlines()[finding["line"] - 1]

    assert "# here" in marked_line(migrate(".", "--check"))
    result = migrate(".")
    assert "# here" in marked_line(result)
    assert (f"# TODO(migrate {code})" in marked_line(result)) == manual
    assert result.status == int(manual)

    before = snapshot(project)
    again = migrate(".")
    assert (again.status, again.json["findings"]) == (result.status, result.json["findings"])
    assert snapshot(project) == before


@pytest.mark.parametrize("code", [code for code in CASES if code.startswith("M1")])
def test_refused_class_gains_only_comments(project, code):
    write(project, {"net.py": CASES[code]})
    migrate(".")
    lines = [
        line.partition("  # TODO(migrate")[0]
        for line in (project / "net.py").read_text().splitlines()
    ]
    assert lines == CASES[code].splitlines()


@pytest.mark.parametrize(
    "source",
    [
        MODEL,
        method("custom_loss(self, policy_loss, loss_inputs)", "return policy_loss"),
        inserted(IN_FORWARD, "input_dict['mine'] = 1; input_dict['mine']"),
        inserted(IN_INIT, "self.action_space, self.act = action_space, ACT").replace(
            "self.action_space, self.act = action_space,",
            "self.action_space = action_space; self.act =",
        )
        + "ACT = nn.ReLU()\n",
        MODEL + "config = {'custom_model': None}\n",
        callbacks("on_episode_end(self, *, episode, metrics_logger, **kwargs)"),
        trains("algo = PPO({'horizon': None, 'soft_horizon': False})\nalgo.restore(algo.save())"),
        trains("PPO({'multiagent': {'policies': {'a': (None, 1, 1, {'gamma': 0.5})}}})"),
        "try:\n    from ray.rllib.agents.pg import PGTrainer\nexcept ImportError:\n    PGTrainer = None\n"
        + MODEL
        + "print(PGTrainer)\n",
    ],
)
def test_no_false_alarm(project, source):
    write(project, {"net.py": source})
    result = migrate(".")
    assert (result.status, result.codes) == (0, [])


@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        ("PPO({'model': {'custom_model': 'typo'}})", "M210", "no model is registered as 'typo'"),
        ("tune.run('SAC', config={'model': {'custom_model': Net}})", "M210", "recurrent_sac_spec"),
        ("tune.run('BC', config={'model': {'dim': 42}})", "M501", "model:"),
        ("PPOConfig().training(use_gae=False, num_sgd_iter=1).build()", "M501", "use_gae"),
        (
            "PPOConfig().exploration(exploration_config={'type': 'Curiosity'}).build()",
            "M501",
            "explor",
        ),
        ("PPO({'env': 'PongNoFrameskip-v4', 'num_workers': 1})", "M501", "Atari"),
        ("PPO({'model': {'custom_preprocessor': 'mine'}})", "M501", "ObservationWrapper"),
        ("PPO({'model': {'custom_action_dist': 'mine'}})", "M202", "custom_action_dist"),
        (
            "PPOConfig().rl_module(model_config={}).training(model={'dim': 1}).build()",
            "M501",
            "model",
        ),
        ("print(PPO({'num_workers': 1}).config['model'])", "M501", "model_config"),
        (
            "def best(grid):\n  return grid.best.config['sgd_minibatch_size']",
            "M501",
            "minibatch_size",
        ),
        (
            "PPO({'multiagent': {'policies': {'a': (None, 1, 1, {'explore': 0}), 'b': (None, 1, 1, {})}}})",
            "M501",
            "explore",
        ),
        ("PPO({'multiagent': {'policies': {'a': (print, 1, 1, {})}}})", "M506", "class print"),
        (
            "PPO({'multiagent': {'policy_mapping_fn': lambda a, e, w: w.index}})",
            "M512",
            "no worker",
        ),
        ("PPO({'callbacks': {'on_episode_end': print}})", "M512", "not a dict"),
        ("'episode_reward_mean' in PPO({}).train()", "M502", "env_runners/episode_return_mean"),
        ("PPO({}).train()['hist_stats']['episode_reward']", "M502", "not reported"),
        ("def show(row):\n  print(row.get('episode_reward_mean'))", "M502", "is now"),
        (
            "KEY = 'episode_reward_mean'\ntune.run('PPO', metric=KEY)\nPPO({}).train()[KEY]",
            "M502",
            "path",
        ),
        ("tune.run('PPO', config={}, restore='old')", "M504", "restore"),
        (
            "from ray.rllib import MultiAgentEnv\nclass E(MultiAgentEnv):\n  possible_agents = [1]\nPPO(env=E)",
            "M515",
            "no `policies`",
        ),
        ("PPO({}).workers", "M514", "workers"),
        (
            "import pettingzoo\nclass E(pettingzoo.AECEnv):\n  def reset(self): pass",
            "M211",
            "no seed",
        ),
        (
            "from pettingzoo import AECEnv\nclass E(AECEnv):\n  def last(self): return 1, 2, 3, 4",
            "M211",
            "last returns four",
        ),
        (
            callbacks("on_episode_step(self, *, episode, **kwargs)").replace(
                "print()", "episode.seen = episode._agent_to_last_info"
            ),
            "M512",
            "episode._agent_to_last_info, episode.seen",
        ),
        (
            "from ray.rllib.evaluation.rollout_worker import RolloutWorker as W\nW(1)",
            "M208",
            "W is",
        ),
        (
            "from ray.rllib.agents.trainer_template import build_trainer as b\nb()",
            "M209",
            "build_trainer",
        ),
    ],
)
def test_what_is_left_without_the_adapter_is_reported(project, script, code, words):
    write(project, {"train.py": MODEL + trains(script)})
    result = migrate(".", "--ignore", "M014")
    assert (result.status, result.codes) == (1, [code])
    assert words in result.json["findings"][0]["message"]


def test_text_leads_with_what_stops_training_and_json_with_what_is_silent(project):
    write(project, {f"{code}.py": CASES[code] for code in ("M201", "M209", "M304", "M501")})
    assert [f["code"] for f in migrate(".").json["findings"]] == ["M501", "M201", "M209", "M304"]
    text = run(".").out
    assert sorted(("M501", "M304", "M209"), key=lambda code: text.index(f" {code} ")) == [
        *("M209", "M501", "M304")
    ]


def test_todo_never_lands_inside_a_string_or_after_a_backslash(project):
    write(project, {"net.py": MODEL + 'config = {"custom_model": """a\nb"""} or \\\n    {}\n'})
    migrate(".")
    assert (
        (project / "net.py")
        .read_text()
        .endswith(
            '"""a\nb"""} or \\\n    {}  # TODO(migrate M210): config still uses custom_model\n'
        )
    )


def test_finding_points_to_its_recipe(project):
    write(project, {"net.py": CASES["M201"]})
    assert "docs/recipes/custom-loss.md" in run(".").out
    assert migrate(".").json["findings"][0]["recipe"] == "docs/recipes/custom-loss.md"


def test_finding_can_be_accepted(project):
    write(project, {"net.py": CASES["M201"]})
    assert migrate(".", "--ignore", "M2").status == 0
    edit(project / "net.py", "# here", "# migrate: ignore[M203, M201]")
    assert migrate(".").status == 0


def test_explain():
    assert RULES["M201"].fix in run("explain", "m201").out
    unknown = run("explain", "M299")
    assert unknown.status == 2
    assert "Did you mean" in unknown.err
    listed = [line.split()[1] for line in run("explain").out.splitlines()]
    assert listed == sorted(RULES)


def test_first_steps_at_the_command_line(project):
    bare = run()
    assert (bare.status, "migrate verify PATH" in bare.out + bare.err) == (2, True)
    assert run("--version").out.startswith("rlmodule-rnn 0.")
    typo = run("verfy", ".")
    assert (typo.status, "Did you mean verify?" in typo.err) == (2, True)
    write(project, {"verfy/net.py": MODEL})
    assert migrate("verfy").classes == {"Net": "ported"}


@pytest.mark.parametrize("rules", ['["E501"]', '["E9"]'])
def test_a_todo_that_does_not_fit_goes_above_its_line(project, rules):
    line = "        return self._out[:, 0] + input_dict_of_another_agent_with_a_long_name\n"
    source = MODEL.replace("        return self._out[:, 0]\n", line)
    write(project, {"net.py": source, "ruff.toml": f"lint.select = {rules}\n"})
    subprocess.run([sys.executable, "-m", "ruff", "format", "--no-cache"], check=True)
    (finding,) = migrate(".").json["findings"]
    text = (project / "net.py").read_text()
    above, marked = text.splitlines()[finding["line"] - 2 :][:2]
    assert above.startswith(f"        # TODO(migrate {finding['code']})")
    assert marked.endswith("_with_a_long_name")
    assert "noqa" not in text
    assert migrate(".").json["changed_files"] == []
    edit(project / "net.py", above, f"        # migrate: ignore[{finding['code']}]")
    assert migrate(".").status == 0
