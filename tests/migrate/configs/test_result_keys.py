"""Migrated scripts find in the new stack's results what they found in the old one's."""

import pytest

from rlmodule_rnn._old_stack.results import new_result_key
from rlmodule_rnn.upgrade import upgrade_config
from tests.support.old_stack import running
from tests.support.scripts import migrated, run_script

RESULT = {
    "env_runners": {"episode_return_mean": 5.0, "module_episode_returns_mean": {"a": 6.0}},
    "evaluation": {"env_runners": {"episode_return_mean": 7.0}},
    "learners": {"a": {"mean_kl_loss": 0.5, "vf_loss": 0.25}},
    "num_env_steps_sampled_lifetime": 100,
}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("result['episode_reward_mean']", "5.0"),
        ("result['episode_reward_max']", "nan"),
        ("result.get('episode_reward_min', -1)", "-1"),
        ("result['sampler_results']['episode_reward_mean']", "5.0"),
        ("result['evaluation']['episode_reward_mean']", "7.0"),
        ("result.get('evaluation', {}).get('episode_reward_mean')", "7.0"),
        ("algo.evaluate()['evaluation']['episode_reward_mean']", "7.0"),
        ("[result['policy_reward_mean'][name] for name in 'a']", "[6.0]"),
        ("[result['info']['learner'][n]['learner_stats']['kl'] for n in 'a']", "[0.5]"),
        (
            "(s := result['info']['learner']['a']['learner_stats'], s['kl'], s['vf_loss'])[1:]",
            "(0.5, 0.25)",
        ),
        ("f\"é {result['timesteps_total']:>4}\"", "é  100"),
        ("(lambda r: r['timesteps_total'])(result)", "100"),
    ],
)
def test_result_keys(project, expression, expected):
    migrated(project, f"def read(algo):\n    result = algo.train()\n    return {expression}\n")

    class Algo:
        train, evaluate = (lambda self: RESULT), (lambda self: RESULT["evaluation"])

    assert str(run_script()["read"](Algo())) == expected


def test_result_that_a_callback_edits(project):
    body = "result['episode_reward_mean'] = 1\n    result['timesteps_total'] += 2\n    result['own'] = 3"
    migrated(project, f"def on_train_result(result):\n    {body}\n")
    result = {"env_runners": {}, "num_env_steps_sampled_lifetime": 5}
    run_script()["on_train_result"](result)
    assert result == {
        "env_runners": {"episode_return_mean": 1},
        "num_env_steps_sampled_lifetime": 7,
        "own": 3,
    }


def test_arguments_of_tune(project):
    migrated(
        project,
        """
        from ray import train
        stop = dict(episode_reward_mean=9, timesteps_total=10)
        run_config = train.RunConfig(
            stop=stop,
            local_dir="runs",
            checkpoint_config=train.CheckpointConfig(checkpoint_score_attribute="episode_len_mean"),
        )
        tune_config = tune.TuneConfig(metric="evaluation/episode_reward_mean", mode="max")
        def start():
            tune.Tuner("PPO", param_space={"num_workers": 1}, run_config=run_config)
        """,
    )
    script = run_script()
    run_config = script["run_config"]
    assert run_config.stop == {
        "env_runners/episode_return_mean": 9,
        "num_env_steps_sampled_lifetime": 10,
    }
    assert run_config.storage_path == str(project / "runs")
    assert run_config.checkpoint_config.checkpoint_score_attribute == "env_runners/episode_len_mean"
    assert script["tune_config"].metric == "evaluation/env_runners/episode_return_mean"


def test_result_of_the_users_own_object_is_left(project):
    script = """
        class Log:
            metrics = {"episode_len_mean": 4}
        def length(log):
            return log.metrics["episode_len_mean"]
        """
    migrated(project, script)
    assert run_script()["length"](run_script()["Log"]) == 4


_OF_ACTOR_CRITICS = (
    "cur_lr entropy entropy_coeff grad_gnorm policy_loss total_loss vf_explained_var vf_loss"
)


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize(
    ("algorithm", "names"),
    [
        ("PPO", f"{_OF_ACTOR_CRITICS} cur_kl_coeff kl"),
        ("APPO", f"{_OF_ACTOR_CRITICS} KL_Coeff kl mean_IS var_IS"),
        ("IMPALA", _OF_ACTOR_CRITICS),
        ("DQN", "cur_lr grad_gnorm max_q mean_q mean_td_error min_q"),
        ("SAC", "actor_loss alpha_loss alpha_value critic_loss log_alpha_value max_q mean_q min_q"),
    ],
)
def test_each_algorithm_reports_the_statistics_that_it_had(algorithm, names):
    given = {"env": "CartPole-v1", "num_workers": 0, "min_time_s_per_iteration": 0}
    given |= {"learning_starts": 4, "timesteps_per_iteration": 8, "rollout_fragment_length": 8}
    given |= {"train_batch_size_per_learner": 8, "minibatch_size": 8, "num_epochs": 1}
    with running(upgrade_config(given, algorithm).build_algo()) as algo:
        results = (algo.train() for _ in range(500))  # APPO and IMPALA do not wait for an update.
        result = next(one for one in results if one["info"]["learner"])
    for name in names.split():
        key = new_result_key(f"info/learner/default_policy/learner_stats/{name}").split("/")[-1]
        old = result["info"]["learner"]["default_policy"]["learner_stats"][name]
        assert result["learners"]["default_policy"][key] == old
