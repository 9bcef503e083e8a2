"""Old callbacks and results, held against RLlib's old stack on the same episodes."""

import numpy as np
import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback

from rlmodule_rnn.upgrade import DefaultCallbacks, collect_episodes, summarize_episodes
from tests.support.cli import slow
from tests.support.old_stack import Pair, Walk, new, old, own_policies

pytestmark = pytest.mark.usefixtures("local_ray")


def metrics_on(base):
    class Metrics(base):
        def on_episode_start(self, *, worker, base_env, policies, episode, env_index, **kwargs):
            episode.user_data["seen"] = []
            episode.custom_metrics["policies"] = len(policies)
            episode.custom_metrics["worker"] = worker.worker_index

        def on_episode_step(self, *, worker, base_env, episode, env_index, **kwargs):
            env = base_env.get_sub_environments()[env_index]
            info = episode.last_info_for(episode.get_agents()[0]) or {}
            episode.user_data["seen"].append(env.t * 100 + episode.length + info.get("t", 0) / 8)

        def on_episode_end(self, *, worker, base_env, policies, episode, **kwargs):
            episode.hist_data["seen"] = episode.user_data["seen"]
            episode.custom_metrics["length"] = episode.length
            episode.custom_metrics["return"] = episode.total_reward
            for (agent, policy), reward in episode.agent_rewards.items():
                assert episode.policy_for(agent) == policy
                episode.custom_metrics[f"of_{agent}"] = reward

    return Metrics


SETUPS = {
    "one agent": {"batch_mode": "complete_episodes"},
    "cut episodes": {"rollout_fragment_length": 4},
    "two envs": {"num_envs_per_env_runner": 2, "rollout_fragment_length": 4},
    "memory": {"rollout_fragment_length": 4, "model": {"use_lstm": True}},
    "clipped rewards": {"clip_rewards": 1.5},
    "many agents": {"env": Pair, "rollout_fragment_length": 4, **own_policies()},
    "one policy for all": {"env": Pair, "rollout_fragment_length": 4},
    "turns": {"env": Pair, "env_config": {"turns": True}, **own_policies()},
    "remote": {"num_env_runners": 1, "rollout_fragment_length": 4},
    "remote agents": {"env": Pair, "num_env_runners": 1, **own_policies()},
}
KEYS = "custom_metrics hist_stats episode_len_mean episode_reward_mean episode_reward_max episode_reward_min episodes_this_iter policy_reward_mean policy_reward_min".split()


@pytest.mark.parametrize("setup", [slow(name)[0] if "remote" in name else name for name in SETUPS])
def test_callback_reports_what_it_did_on_the_old_stack(setup):
    with old(callbacks=metrics_on(RLlibCallback), **SETUPS[setup]) as algo:
        expected = [algo.train() for _ in range(2)]
    with new(callbacks=metrics_on(DefaultCallbacks), **SETUPS[setup]) as algo:
        found = [algo.train() for _ in range(2)]
    for before, after in zip(expected, found, strict=True):
        assert before["env_runners"]["custom_metrics"]["length_max"] >= 6
        for key in KEYS:
            np.testing.assert_equal(after[key], before["env_runners"][key], err_msg=key)
            assert after["env_runners"][key] == after["sampler_results"][key] == after[key]
        for key in ("timesteps_total", "num_env_steps_sampled", "num_env_steps_trained"):
            assert after[key] == before[key], key
        for name, stats in before["info"]["learner"].items():
            wanted = {"policy_loss", "vf_loss", "kl", "entropy", "cur_lr", "cur_kl_coeff"}
            assert wanted <= stats["learner_stats"].keys()
            assert wanted <= after["info"]["learner"][name]["learner_stats"].keys()


def test_episode_has_the_last_steps_whole_across_cuts():
    steps = []

    class Notes(DefaultCallbacks):
        def on_episode_step(self, worker, base_env, episode):
            steps.append((episode.length, *episode.last_observation_for()))
            assert episode.last_reward_for() == steps[-1][1] / 4 + steps[-1][2]
            assert episode.last_action_for() == base_env.get_unwrapped()[0].action
            assert episode.last_pi_info_for()["action_dist_inputs"].shape == (3,)

    class Remembering(Walk):
        def step(self, action):
            self.action = action
            return super().step(action)

    with new(env=Remembering, callbacks=Notes, rollout_fragment_length=4) as algo:
        algo.train()
    assert steps[:7] == [(t, t, 0) for t in range(1, 6)] + [(1, 1, 1), (2, 2, 1)]


def test_member_without_an_equivalent_names_the_new_way():
    class Builds(DefaultCallbacks):
        def on_episode_end(self, episode, **kwargs):
            print(episode.batch_builder)

    with new(callbacks=Builds) as algo, pytest.raises(AttributeError, match=r"batch_builder.*conn"):
        algo.train()


def test_hook_that_is_never_called_warns():
    class Edits(DefaultCallbacks):
        def on_postprocess_trajectory(self, **kwargs):
            raise AssertionError

    with pytest.warns(UserWarning, match="on_postprocess_traj"), new("DQN", callbacks=Edits):
        pass


def test_callbacks_of_the_new_stack_run_on_an_upgraded_config():
    class Modern(RLlibCallback):
        def on_episode_end(self, *, episode, metrics_logger, **kwargs):
            metrics_logger.log_value("first", episode.get_rewards(0), reduce="min")

    with new(callbacks=Modern) as algo:
        assert algo.train()["env_runners"]["first"] == 0.25


def test_functions_of_the_earliest_releases_get_one_dict():
    def note(info):
        info["episode"].custom_metrics["t"] = info["env"].get_unwrapped()[0].t

    def add(info):
        info["result"]["iteration"] = info["trainer"].iteration

    with new(callbacks={"on_episode_end": note, "on_train_result": add}) as algo:
        result = algo.train()
    assert (result["custom_metrics"]["t_max"], result["iteration"]) == (7, 1)


def test_results_before_the_first_episode_ends():
    with new(env="Pendulum-v1") as algo:
        result = algo.train()
    assert np.isnan([result["episode_reward_mean"], result["episode_len_mean"]]).all()
    assert result["episodes_this_iter"] == result["env_runners"]["num_episodes"] == 0


def test_mapping_gets_the_episode_and_the_worker():
    def mapping(agent_id, episode, worker, **kwargs):
        episode.user_data.setdefault("first", agent_id)
        return "ab"[(episode.episode_id + (agent_id == "b") + worker.worker_index) % 2]

    sides = set()

    class Sides(DefaultCallbacks):
        def on_episode_end(self, episode, **kwargs):
            assert episode.policy_for("a") == "ab"[episode.episode_id % 2]
            sides.add((episode.policy_for("a"), episode.policy_for("b")))

    policies = own_policies(policy_mapping_fn=mapping)
    with new(env=Pair, callbacks=Sides, train_batch_size=150, **policies) as algo:
        algo.train()
    assert sides == {("a", "b"), ("b", "a")}


def test_env_task_fn_sets_each_envs_task():
    class Levels(Walk):
        task = 0

        def get_task(self):
            return self.task

        def set_task(self, task):
            self.task = task

    def choose(result, env, context):
        return result["episodes_this_iter"] * 10 + context.vector_index

    with new(env=Levels, env_task_fn=choose, num_envs_per_env_runner=2) as algo:
        count = algo.train()["episodes_this_iter"]
        assert algo.workers.foreach_env(lambda env: env.task) == [[count * 10, count * 10 + 1]]


def test_custom_evaluation_of_the_old_kind():
    def evaluate(algorithm, workers):
        batches = [workers.local_worker().sample() for _ in range(2)]
        return summarize_episodes(collect_episodes(workers)) | {"steps": batches[1].count}

    with new(custom_eval_function=evaluate, evaluation_interval=1) as algo:
        found = algo.train()["evaluation"]
    assert (found["steps"], found["episode_len_mean"]) == (6, 5.5)


def test_evaluation_has_the_old_keys():
    changes = {"evaluation_interval": 1, "evaluation_duration": 3}
    with old(callbacks=metrics_on(RLlibCallback), **changes) as algo:
        expected = algo.train()["evaluation"]["env_runners"]
    with new(callbacks=metrics_on(DefaultCallbacks), **changes) as algo:
        found = algo.train()["evaluation"]
        assert algo.evaluate()["evaluation"]["episodes_this_iter"] == 3
    assert {key: found[key] for key in KEYS} == {key: expected[key] for key in KEYS}
