"""Old DQN and R2D2 configs come out trainable, with the exploration and the buffer they had."""

import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray import tune
from ray.rllib.utils.exploration.epsilon_greedy import EpsilonGreedy
from ray.rllib.utils.schedules.scheduler import Scheduler

from rlmodule_rnn.upgrade import R2D2, R2D2Config, r2d2, upgrade_config, upgrade_experiments
from tests.support.cli import FIXTURES, MODEL, migrate
from tests.support.q_learning import Shop
from tests.support.scripts import configs_of, migrated, run_script

OLD_DEFAULTS = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "epsilon_timesteps": 10_000}
SHARE = st.floats(0, 1)
POINTS = st.lists(
    st.tuples(st.integers(0, 40), SHARE), min_size=2, max_size=3, unique_by=lambda p: p[0]
)
SCHEDULES = st.fixed_dictionaries(
    {"type": st.just("PiecewiseSchedule"), "endpoints": POINTS.map(sorted), "outside_value": SHARE}
)
EXPLORATIONS = st.fixed_dictionaries(
    {},
    optional={
        "initial_epsilon": SHARE,
        "final_epsilon": SHARE,
        "warmup_timesteps": st.integers(0, 20),
        "epsilon_timesteps": st.integers(1, 30),
        "epsilon_schedule": SCHEDULES,
    },
)


@given(EXPLORATIONS)
def test_epsilon_is_the_old_stacks_at_every_step(exploration):
    epsilon = upgrade_config({"exploration_config": exploration}, "DQN").epsilon
    old = EpsilonGreedy(
        Shop.action_space,
        **dict.fromkeys(("policy_config", "model", "num_workers", "worker_index")),
        **OLD_DEFAULTS | exploration,
        framework="torch",
    ).epsilon_schedule
    Scheduler.validate(fixed_value_or_schedule=epsilon, setting_name="epsilon", description="")
    steps, new = [*range(60), 5000, 20_000], Scheduler(epsilon)
    assert [new.update(t) for t in steps] == pytest.approx([old.value(t) for t in steps], abs=1e-6)


@pytest.mark.parametrize(
    ("old", "is_prioritized", "expected"),
    [
        ({}, True, {"capacity": 50_000, "alpha": 0.6, "beta": 0.4}),
        ({"buffer_size": 7, "prioritized_replay_beta": 0.9}, True, {"capacity": 7, "beta": 0.9}),
        ({"buffer_size": 7, "prioritized_replay": False}, False, {"capacity": 7}),
        ({"replay_buffer_config": {"prioritized_replay_alpha": 0.1}}, True, {"alpha": 0.1}),
        (
            {"replay_buffer_config": {"type": "MultiAgentReplayBuffer", "storage_unit": "steps"}},
            False,
            {"capacity": 50_000},
        ),
    ],
)
def test_buffer_keeps_its_kind_and_sizes(old, is_prioritized, expected):
    once = upgrade_config(old, "DQN")
    for config in (once, upgrade_config(once), upgrade_config(once.to_dict(), "DQN")):
        buffer = config.replay_buffer_config
        assert buffer.keys() <= {"type", "capacity", "alpha", "beta", "seed"}
        assert ("Prioritized" in str(buffer["type"]), "Episode" in str(buffer["type"])) == (
            is_prioritized,
            True,
        )
        assert {key: buffer[key] for key in expected} == expected


def test_r2d2_trains_on_as_many_steps_with_the_burn_in_before_them():
    old = {"model": {"use_lstm": True, "max_seq_len": 15}, "train_batch_size": 100}
    old |= {"replay_buffer_config": {"replay_burn_in": 5, "learning_starts": 3}}
    with pytest.warns(UserWarning, match="use_h_function and zero_init_states"):
        once = upgrade_config(old, "R2D2")
    for config in (once, upgrade_config(once), upgrade_config(once.to_dict(), R2D2)):
        assert config.get_rl_module_spec().model_config["max_seq_len"] == 20
        assert (config.burn_in_len, config.total_train_batch_size, config.gamma) == (5, 100, 0.997)
        assert config.training_intensity == 150
        assert config.num_steps_sampled_before_learning_starts == 3
    with pytest.raises(ValueError, match="upgrade_config"):
        R2D2Config().validate()
    experiments = upgrade_experiments({"a": {"run": "R2D2", "env": "CartPole-v1", "config": old}})
    assert tune.Experiment.from_json("a", experiments["a"]).spec["config"]["burn_in_len"] == 5


def policies(**own):
    return {"multiagent": {"policies": {"a": (None, None, None, own), "b": (None, None, None, {})}}}


UNFIT = [
    ({"exploration_config": {"type": "SoftQ"}}, "SoftQ"),
    ({"exploration_config": {"epsilon_schedule": {"type": "PolynomialSchedule"}}}, "Polynomial"),
    ({"replay_buffer_config": {"type": "ReservoirReplayBuffer"}}, "Reservoir"),
    ({"replay_buffer_config": {"replay_mode": "lockstep"}}, "lockstep"),
    ({"final_prioritized_replay_beta": 1.0}, "beta"),
    (policies(hiddens=[3]), "hiddens"),
]


@pytest.mark.parametrize(("old", "words"), UNFIT)
def test_what_is_not_carried_over_is_a_finding_and_an_error(project, old, words):
    with pytest.raises(ValueError, match=words):
        upgrade_config(old, "DQN")
    script = f"tune.run('DQN', config={old | {'num_workers': 1}})\n"
    (finding,) = migrated(project, script, status=1).json["findings"]
    assert (finding["code"], words in finding["message"]) == ("M501", True)


@pytest.mark.parametrize(
    "script",
    [
        "tune.run('R2D2', config={'burn_in': 3, 'model': {'use_lstm': True}})",
        "from ray.rllib.agents.dqn import R2D2Trainer\n"
        "R2D2Trainer(config={'burn_in': 3, 'model': {'use_lstm': True}})",
        "from ray.rllib.agents import dqn\n"
        "config = dqn.R2D2_DEFAULT_CONFIG.copy()\n"
        "config['burn_in'] = 3\nconfig['model']['use_lstm'] = True\n"
        "dqn.R2D2Trainer(config=config)",
    ],
)
def test_r2d2_scripts_of_each_age(project, script, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.rllib.algorithms.r2d2", r2d2)  # For `configs_of`.
    assert migrated(project, script + "\n").codes == ["M522"]
    (config,) = configs_of()
    model = config.get_rl_module_spec().model_config
    assert (model["use_lstm"], model["max_seq_len"], config.burn_in_len) == (True, 23, 3)


def test_experiment_file_is_checked_and_its_model_needs_no_values(project):
    files = {
        "net.py": MODEL.partition("    def value_function")[0],
        "train.py": "import net\nfrom ray.rllib.models import ModelCatalog\n"
        "ModelCatalog.register_custom_model('net', net.Net)\n",
        "dqn.yaml": "a:\n  run: DQN\n  config:\n    buffer_size: 9\n    model: {custom_model: net}\n"
        "    exploration_config: {type: ParameterNoise}\n",
    }
    findings = migrated(project, files, status=1).json["findings"]
    assert sorted((f["code"], "ParameterNoise" in f["message"]) for f in findings) == [
        ("M501", True),
        ("M505", False),
    ]


def test_dqn_model_needs_values_only_under_ppo(project):
    shutil.copy(FIXTURES / "q_project/q_models.py", project)
    script = "from q_models import Shopper\ntune.run('PPO', config={'model': {'custom_model': Shopper}})\n"
    findings = migrated(project, script, status=1).json["findings"]
    assert [f["message"].split()[0] for f in findings] == ["Shopper", "Tower", "Diary"]


def test_config_for_the_new_stack_is_left_alone(project):
    script = "from ray.rllib.algorithms.dqn import DQNConfig\n"
    script += (
        "DQNConfig().training(replay_buffer_config={'type': 'EpisodeReplayBuffer'}).build_algo()\n"
    )
    assert migrated(project, {"train.py": script}).json["findings"] == []
    assert (project / "train.py").read_text() == script


@pytest.mark.usefixtures("local_ray")
def test_migrated_scripts_train(project):
    shutil.copytree(FIXTURES / "q_project", project, dirs_exist_ok=True)
    assert migrate(project).status == 0
    made = run_script()
    plain, recurrent = made["algos"]
    assert all(result["learners"]["default_policy"]["qf_loss"] > 0 for result in made["results"])
    assert plain.get_module().advantage_module.A._model[0].in_features == 5
    assert plain.get_module().model_config["epsilon"] == [[0, 1.0], [500, 0.1]]
    assert (plain.local_replay_buffer.capacity, plain.local_replay_buffer._alpha) == (900, 0.3)
    assert type(recurrent.get_module()).__name__ == "Diary"
    assert (recurrent.config.model_config["max_seq_len"], recurrent.config.burn_in_len) == (8, 2)
    plain.stop()
    recurrent.stop()
