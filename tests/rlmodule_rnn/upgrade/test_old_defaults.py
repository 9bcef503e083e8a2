"""A setting that a script does not name keeps its old effect, for the Ray that it ran on."""

import pickle

import pytest
from ray import tune
from ray.rllib.algorithms.appo import APPO, APPOConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.tune.search.variant_generator import generate_variants

from rlmodule_rnn.upgrade import old_config, upgrade_config
from tests.support.cli import MODEL, migrate, run, write
from tests.support.old_stack import Pair, new, own_policies
from tests.support.scripts import HEADER, configs_of, migrated

pytestmark = pytest.mark.usefixtures("local_ray")

SCRIPT = HEADER + 'PPO(config={"num_workers": 0}, env="CartPole-v1")\n'


@pytest.mark.parametrize(
    ("algorithm", "version", "given", "expected"),
    [
        ("APPO", "", {}, {"num_learners": 0, "circular_buffer_iterations_per_batch": 1}),
        ("APPO", "", {"num_learners": 1}, {"num_learners": 1, "target_network_update_freq": 0}),
        ("IMPALA", "", {}, {"num_learners": 0, "learner_queue_size": 16}),
        ("SAC", "", {}, {"actor_lr": 3e-4, "_model_config": {"fcnet_activation": "relu"}}),
        ("DQN", "1.13", {}, {"rollout_fragment_length": 4}),
        ("DQN", "1.13", {"n_step": 5}, {"rollout_fragment_length": 5}),
        ("DQN", "2.9", {}, {"rollout_fragment_length": "auto"}),
        ("PPO", "2.0", {}, {"rollout_fragment_length": 200, "restart_failed_env_runners": False}),
        ("PPO", "1.13", {"train_batch_size": 500}, {"rollout_fragment_length": "auto"}),
        ("PPO", "1.4", {}, {"normalize_actions": False, "clip_actions": True}),
        ("PPO", "1.5", {}, {"normalize_actions": True, "clip_actions": False}),
        ("PPO", "1.11", {}, {"clips_value_changes": True}),
        ("PPO", "1.12", {}, {"clips_value_changes": None}),
    ],
)
def test_defaults_of_a_dict(algorithm, version, given, expected):
    config = upgrade_config(given, algorithm, written_for=version)
    for upgraded in (config, upgrade_config(config), upgrade_config(config.to_dict(), algorithm)):
        assert {key: vars(upgraded).get(key) for key in expected} == expected


def test_the_old_names_in_a_dump_of_sac_do_not_override_the_new_ones():
    config = SACConfig().training(actor_lr=0.5, train_batch_size_per_learner=7)
    upgraded = upgrade_config(config.to_dict(), "SAC")
    assert (upgraded.actor_lr, upgraded.train_batch_size_per_learner) == (0.5, 7)


def test_ray_1_replayed_uniformly_under_sac():
    kinds = [upgrade_config({}, "SAC", written_for=v).replay_buffer_config for v in ("1.13", "2.9")]
    assert ["Prioritized" in str(kind["type"]) for kind in kinds] == [False, True]


def test_only_old_config_tells_the_new_default_from_no_value():
    assert upgrade_config(APPOConfig()).num_learners == 0
    assert upgrade_config(APPOConfig().to_dict(), "APPO").num_learners == 0
    chosen = old_config(APPOConfig()).learners(num_learners=1)
    assert upgrade_config(chosen).num_learners == 1
    assert upgrade_config(chosen.to_dict(), "APPO").num_learners == 1


def test_appo_asks_for_the_cpus_that_it_did():
    config = old_config(APPOConfig()).environment("CartPole-v1").rollouts(num_rollout_workers=3)
    assert APPO.default_resource_request(config).required_resources == {"CPU": 4}


def test_old_config_builds_and_rejects_what_no_stack_had():
    config = old_config(PPOConfig()).rollouts(num_rollout_workers=0, horizon=3)
    config.resources(num_gpus=0).experimental(_enable_new_api_stack=False)
    config.training(train_batch_size=12, sgd_minibatch_size=6, num_sgd_iter=1)
    config = pickle.loads(pickle.dumps(config))
    assert (config._enable_new_api_stack, config.num_sgd_iter) == (False, 1)
    with pytest.raises(TypeError, match="num_sgd_itr"):
        config.training(num_sgd_itr=1)
    algo = config.build(env="CartPole-v1")
    assert algo.train()["episode_len_mean"] == 3
    algo.stop()


def test_dump_with_both_names_changed_is_refused():
    dump = old_config(PPOConfig()).to_dict() | {"num_sgd_iter": 2, "num_epochs": 3}
    with pytest.raises(ValueError, match="both places"):
        upgrade_config(dump, "PPO")


def test_config_subclass_keeps_its_model():
    class Wide(PPOConfig):
        def __init__(self, width):
            super().__init__()
            self.model["fcnet_hiddens"], self.num_sgd_iter = [width], 2

    for config in (Wide(7), old_config(Wide(7))):
        upgraded = upgrade_config(config)
        assert upgraded.rl_module_spec.model_config["fcnet_hiddens"] == [7]
        assert upgraded.num_epochs == 2


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"lr": 0.5}, [[0, 0.1], [9, 0.2]]),
        ({"lr": 0.5, "lr_schedule": None}, 0.5),
        ({"lr_schedule": None}, 0.3),
    ],
)
def test_shared_schedule_beats_a_policys_rate(own, expected):
    given = own_policies() | {"lr": 0.3, "lr_schedule": [[0, 0.1], [9, 0.2]]}
    given["policies"]["a"] = (None, None, None, own)
    assert upgrade_config(given, "PPO").get_config_for_module("a").lr == expected


@pytest.mark.parametrize(("version", "unit"), [("2.9", "agent"), ("1.12", "env")])
def test_schedules_count_the_steps_that_they_did(version, unit):
    schedule = [[0, 1.0], [100, 0.0]]
    with new("PPO", version, env=Pair, entropy_coeff_schedule=schedule, **own_policies()) as algo:
        result = algo.train()
    assert result["num_agent_steps_sampled"] > result["num_env_steps_sampled"]
    expected = 1 - result[f"num_{unit}_steps_sampled"] / 100
    assert result["learners"]["a"]["curr_entropy_coeff"] == pytest.approx(expected)


def test_values_far_from_their_targets_learn_under_the_first_meaning_of_vf_clip_param():
    losses = []
    for version in ("1.11", "1.13"):
        with new("PPO", version, vf_clip_param=0.01) as algo:
            losses.append(
                algo.train()["info"]["learner"]["default_policy"]["learner_stats"]["vf_loss"]
            )
    assert losses[0] > 1
    assert losses[1] <= 0.0101


@pytest.mark.parametrize(
    ("files", "flags", "number", "evidence"),
    [
        ({}, [], "2", "names"),
        ({}, ["--from", "1.11.1"], "1.11", "--from"),
        ({"requirements.txt": "ray[rllib]==2.1.0\n"}, [], "2.1", "dependency"),
        ({"requirements.txt": "ray==2.1.0\n"}, ["--from", "2.9"], "2.9", "--from"),
        (
            {"a/checkpoint_1/rllib_checkpoint.json": '{"ray_version": "2.1.0"}'},
            [],
            "2.1",
            "checkpoint",
        ),
        ({"a/checkpoint_1/rllib_checkpoint.json": '{"ray_version": "2.55.0"}'}, [], "2", "names"),
        (
            {"checkpoint_1/.tune_metadata": pickle.dumps({"ray_version": "2.0.1"})},
            [],
            "2.0",
            "checkpoint",
        ),
    ],
)
def test_version_is_given_or_inferred(project, files, flags, number, evidence):
    write(project, {"train.py": SCRIPT, **files})
    assert (f"Assumed Ray {number}," in run(".", "--check", *flags).out) == (not flags)
    found = migrate(".", *flags).json["written_for"]
    assert (found["number"], evidence in found["evidence"]) == (number, True)
    (config,) = configs_of()
    assert config.rollout_fragment_length == ("auto" if number in ("2", "2.9") else 200)


def test_version_is_read_before_a_model_of_the_same_file_is_ported(project):
    script = 'ppo.PPOTrainer(config={"model": {"custom_model": Net}}, env="CartPole-v1")\n'
    write(project, {"train.py": f"from ray.rllib.agents import ppo\n{MODEL}\n\n{script}"})
    assert migrate(".").json["written_for"]["number"] == "1.13"


def test_version_that_cannot_be_used(project):
    write(project, {"train.py": SCRIPT})
    assert "such as 1.13" in run(".", "--from", "latest").err
    assert migrate(".", "--from", "1.13").status == 0
    assert "migrate undo" in run(".", "--from", "2.9").err


def test_functions_that_tune_calls_get_the_new_names(project):
    script = """
        def explore(trial):
            return {**trial, "train_batch_size": 2 * trial["sgd_minibatch_size"]}
        def stop(name, result):
            return result.get("timesteps_total", 0) > 5
        pbt = tune.schedulers.PopulationBasedTraining(custom_explore_fn=explore)
        rate = tune.sample_from(lambda spec: spec.config.num_sgd_iter / 10)
        tune.run("PPO", config={"num_sgd_iter": 2, "lr": rate}, scheduler=pbt, stop=stop)
    """
    migrated(project, script)
    assert [config.lr for config in configs_of()] == [0.2]
    text = (project / "train.py").read_text()
    functions = {}
    exec(text[text.index("def explore") : text.index("pbt =")], functions)
    assert functions["explore"](PPOConfig().to_dict())["train_batch_size"] == 256
    assert functions["stop"]("", {"num_env_steps_sampled_lifetime": 6})


def test_statistic_that_no_learner_reports_is_a_finding(project):
    read = 'print(PPOConfig().rollouts().build().train()["info"]["learner"]["a"]["learner_stats"]["var_gnorm"])'
    assert "var_gnorm" in migrated(project, read, status=1).json["findings"][0]["message"]


def test_two_old_names_for_gpus_stay_two_keys(project):
    text = "a:\n  run: PPO\n  config:\n    num_gpus_per_learner_worker: 1\n    num_gpus: 0\n"
    migrated(project, {"a.yaml": text})
    assert (project / "a.yaml").read_text() == text.replace("_worker", "")


def test_search_in_a_dump_is_one_search_under_all_its_names():
    dump = old_config(PPOConfig()).training(num_sgd_iter=tune.grid_search([2, 3])).to_dict()
    trials = [trial for _, trial in generate_variants(dump)]
    assert [(t["num_sgd_iter"], upgrade_config(t, "PPO").num_epochs) for t in trials] == [
        (2, 2),
        (3, 3),
    ]
    assert upgrade_config(dump, "PPO").num_epochs == {"grid_search": [2, 3]}
