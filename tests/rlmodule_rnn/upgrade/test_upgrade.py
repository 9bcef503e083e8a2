"""`upgrade_config`, and the tables that it shares with `migrate`, against the installed Ray."""

import copy
import importlib
import inspect

import pytest
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st
from ray import tune
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.registry import ALGORITHMS_CLASS_TO_NAME
from ray.rllib.policy.policy import PolicySpec
from ray.rllib.policy.torch_mixins import LearningRateSchedule
from ray.rllib.utils.schedules.scheduler import Scheduler
from ray.util.debug import reset_log_once

from rlmodule_rnn import _ray, algorithms
from rlmodule_rnn._old_stack import table
from rlmodule_rnn.ported import BuiltInModel, PortedModule
from rlmodule_rnn.upgrade import upgrade_config, upgrade_experiments

CONFIGS = [
    getattr(importlib.import_module(algorithms.UPGRADED[name].module), f"{name}Config")
    for name in algorithms.UPGRADED
    if name in algorithms.IN_RLLIB
]
RETIRED = -1


@pytest.mark.parametrize(("old", "new"), table.RENAMED.items())
def test_new_name_is_a_setting_and_the_old_one_is_not(old, new):
    config = next(config for config in (cls() for cls in CONFIGS) if new in vars(config))
    assert vars(config).get(old, RETIRED) in (RETIRED, None)
    assert new in table.HOMES


@pytest.mark.parametrize(("setting", "method"), table.HOMES.items())
def test_builder_method_stores_the_setting(setting, method):
    config = next(config for config in (cls() for cls in CONFIGS) if setting in vars(config))
    value = {"policies": {"a": PolicySpec()}}.get(setting, 13)
    assert vars(getattr(config, method)(**{setting: value}))[setting] == value


def test_methods_keywords_and_algorithms_are_those_of_the_installed_ray():
    for method in table.BUILDER_METHODS.keys() - table.RENAMED_METHODS.keys():
        assert inspect.isfunction(getattr(AlgorithmConfig, method))
    for method in table.RENAMED_METHODS:
        reset_log_once(method)  # Older Rays raise only the first time.
        with pytest.raises(ValueError, match="deprecated"):
            getattr(PPOConfig(), method)()
    taken = {
        name
        for cls in CONFIGS
        for method in table.BUILDER_METHODS
        for name, parameter in inspect.signature(getattr(cls, method)).parameters.items()
        if parameter.default != RETIRED
    }
    lately_removed = {"logger_config", "logger_creator"} if _ray.RELEASE < (2, 61) else set()
    assert taken & table.REJECTED_KEYWORDS <= lately_removed
    installed = {name.upper() for name in ALGORITHMS_CLASS_TO_NAME.values()}
    assert installed >= algorithms.IN_RLLIB
    assert installed.isdisjoint(algorithms.REMOVED)


@given(
    st.lists(st.integers(0, 50), min_size=1, max_size=4, unique=True).map(sorted),
    st.lists(st.floats(0.01, 1), min_size=4, max_size=4),
)
def test_schedule_has_the_old_stacks_value_at_every_step(steps, rates):
    schedule = [[step, rate] for step, rate in zip(steps, rates, strict=False)]
    config = upgrade_config({"lr": 5.0, "lr_schedule": schedule}, PPO)
    Scheduler.validate(fixed_value_or_schedule=config.lr, setting_name="lr", description="")
    old, new = LearningRateSchedule(5.0, schedule)._lr_schedule, Scheduler(config.lr)
    assert [new.update(t) for t in range(60)] == pytest.approx([old.value(t) for t in range(60)])


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [(0, (0, 0, 128)), (0.5, (0, 0.5, 128)), (1, (0, 1, 128)), (4, (4, 1, 32))],
)
def test_gpus_go_to_learners_and_the_totals_stay(gpus, expected):
    config = upgrade_config(PPOConfig().resources(num_gpus=gpus))
    assert (config.num_learners, config.num_gpus_per_learner, config.minibatch_size) == expected
    assert config.total_train_batch_size == 4000


def test_argument_is_not_changed_and_a_second_call_adds_nothing():
    old = {"num_workers": 1, "model": {"use_lstm": True}, "evaluation_config": {"num_workers": 2}}
    kept = copy.deepcopy(old)
    once = upgrade_config(old, "PPO")
    assert old == kept
    for config in (once, upgrade_config(once), upgrade_config(once.to_dict(), PPO)):
        spec = config.get_rl_module_spec()
        assert (spec.module_class, spec.model_config["use_lstm"]) == (BuiltInModel, True)
        assert config.evaluation_config == {"num_env_runners": 2}


@pytest.mark.parametrize("cls", CONFIGS)
def test_defaults_of_each_algorithm_pass_as_an_object_and_as_a_dict(cls):
    config = cls().training(gamma=0.5)
    for upgraded in (upgrade_config(config), upgrade_config(config.to_dict(), config.algo_class)):
        assert (type(upgraded), upgraded.gamma, upgraded.lr) == (cls, 0.5, config.lr)
        assert upgraded.total_train_batch_size == config.total_train_batch_size
        has_old_model = cls.__name__.removesuffix("Config") in algorithms.TRAIN_PORTS - {"SAC"}
        assert (upgraded.rl_module_spec.module_class is BuiltInModel) == has_old_model


def test_value_that_all_policies_have_moves_to_the_config():
    policies = dict.fromkeys("ab", (None, None, None, {"gamma": 0.5, "lambda": 0.25}))
    config = upgrade_config({"multiagent": {"policies": policies}}, PPO)
    assert (config.gamma, config.lambda_) == (0.5, 0.25)


class Reader(PortedModule):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        self.given = model_config


def test_model_named_by_its_import_path_gets_its_options_as_its_config():
    model = {"custom_model": f"{__name__}.Reader", "custom_model_config": {"width": 3}}
    spec = upgrade_config({"model": model, "env": "CartPole-v1"}, PPO).get_rl_module_spec()
    spec.observation_space = spec.action_space = Discrete(2)
    assert spec.build().given == {"width": 3}


class WithPolicy(PPO):
    @classmethod
    def get_default_policy_class(cls, config):
        return object


def policy(config=None, cls=None):
    return {"multiagent": {"policies": {"a": (cls, None, None, config), "b": PolicySpec()}}}


@pytest.mark.parametrize(
    ("config", "algorithm", "words"),
    [
        ({"soft_horizon": True}, PPO, "truncated=True"),
        ({"evaluation_config": {"soft_horizon": True}}, PPO, "truncated=True"),
        ({"num_sgd_iter": 1, "num_epochs": 2}, PPO, "in both places"),
        ({"model": {"custom_model": "typo"}}, PPO, "No model is registered as 'typo'"),
        ({"model": {"custom_model": dict}}, PPO, "Run `migrate`"),
        ({"model": {"custom_model": tune.sample_from(lambda _: "net")}}, PPO, "tune.choice"),
        ({"model": {"custom_action_dist": "mine"}}, PPO, "no ported distribution"),
        ({"model": {"dim": 42}}, "BC", "DefaultModelConfig"),
        ({"model": {"dim": 42}, "_model_config": {"a": 1}}, PPO, "Keep one"),
        (policy({"explore": False}), PPO, "differ in `explore`"),
        (policy({"model": {"dim": tune.choice([1])}}), PPO, "search space"),
        (policy(cls=WithPolicy), PPO, "M506"),
        ({}, None, "needs its algorithm"),
        ("PPO", None, "takes a dict"),
    ],
)
def test_what_has_no_equivalent_is_refused(config, algorithm, words):
    with pytest.raises((ValueError, TypeError), match=words):
        upgrade_config(config, algorithm)


@pytest.mark.usefixtures("local_ray")
def test_an_algorithm_that_names_a_policy_of_another_kind_is_refused():
    with pytest.raises(ValueError, match="M506"):
        upgrade_config({"env": "CartPole-v1"}, WithPolicy).build_algo()


def test_what_does_not_affect_learning_only_warns():
    with pytest.warns(UserWarning, match="RecordVideo"):
        assert upgrade_config({"record_env": True, "gamma": 0.5}, PPO).gamma == 0.5


def test_experiments():
    old = {"run": PPO, "env": "CartPole-v1", "stop": {"evaluation/episode_reward_mean": 9}}
    old |= {"checkpoint_freq": 2, "checkpoint_score_attr": "min-episode_len_mean"}
    experiment = tune.Experiment.from_json("a", upgrade_experiments({"a": old})["a"])
    assert experiment.spec["stop"] == {"evaluation/env_runners/episode_return_mean": 9}
    assert experiment.spec["config"]["env"] == "CartPole-v1"
    kept = experiment.checkpoint_config
    assert (kept.checkpoint_frequency, kept.checkpoint_score_order) == (2, "min")
    assert kept.checkpoint_score_attribute == "env_runners/episode_len_mean"
    with pytest.raises(ValueError, match="never be met"):
        upgrade_experiments({"a": old | {"stop": {"sampler_perf/mean_env_wait_ms": 1}}})
