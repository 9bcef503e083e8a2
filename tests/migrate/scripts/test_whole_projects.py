"""Projects that are migrated and then run as they are."""

import sys

import numpy as np
import pytest
from ray import tune

from rlmodule_rnn._old_stack.tune import GONE_METHODS
from tests.support.cli import IMPORTS, MODEL, migrate, run, write
from tests.support.old_stack import old
from tests.support.scripts import migrated, run_script

pytestmark = pytest.mark.usefixtures("local_ray")
SMALL = '"num_workers": 0, "train_batch_size": 24, "sgd_minibatch_size": 12, "num_sgd_iter": 1'

RAY_1 = {
    "duel.py": """
        import gym
        import numpy as np
        from gym.utils import seeding
        from ray.rllib.env.multi_agent_env import MultiAgentEnv

        class Lane(gym.Env):
            observation_space = gym.spaces.Box(0, 99, (1,))
            action_space = gym.spaces.Discrete(2)

            def seed(self, seed=None):
                self.random, _ = seeding.np_random(seed)

            def reset(self):
                self.t = 0
                return np.zeros(1)

            def step(self, action):
                self.t += 1
                return np.array([self.t]), action, False, {"t": self.t}

        gym.register("Lane-v0", entry_point="duel:Lane", max_episode_steps=9)

        class Duel(MultiAgentEnv):
            def __init__(self, config):
                self.lanes = {name: gym.make("Lane-v0") for name in ("me", "you")}

            def reset(self):
                return {name: lane.reset() for name, lane in self.lanes.items()}

            def step(self, actions):
                obs, rewards, dones, infos = {}, {}, {}, {}
                for name, action in actions.items():
                    obs[name], rewards[name], dones[name], infos[name] = self.lanes[name].step(action)
                return obs, rewards, {"__all__": all(dones.values())}, infos
    """,
    "parts.py": """
        from ray.rllib.agents.callbacks import DefaultCallbacks
        from ray.rllib.env import BaseEnv
        from ray.rllib.evaluation import MultiAgentEpisode, RolloutWorker
        from ray.rllib.policy import Policy
        from ray.rllib.utils.annotations import override

        class Always(Policy):
            @override(Policy)
            def compute_actions(self, obs_batch, state_batches=None, **kwargs):
                return [1] * len(obs_batch), [], {}

        class Last(DefaultCallbacks):
            def on_episode_end(
                self, worker: RolloutWorker, base_env: BaseEnv, policies, episode: MultiAgentEpisode
            ):
                episode.custom_metrics["t"] = episode.last_info_for("me")["t"]
    """,
    "train.py": f"""
        import ray
        from duel import Duel, Lane
        from parts import Always, Last
        from ray.rllib.agents import ppo
        from ray.tune.logger import UnifiedLogger

        ray.init(local_mode=True, ignore_reinit_error=True)
        spaces = Lane.observation_space, Lane.action_space
        config = ppo.DEFAULT_CONFIG.copy()
        config.update({{{SMALL}, "horizon": 6, "callbacks": Last}})
        config["multiagent"] = {{
            "policies": {{"me": (None, *spaces, {{}}), "you": (Always, *spaces, {{}})}},
            "policy_mapping_fn": lambda agent_id: agent_id,
            "policies_to_train": ["me"],
        }}
        trainer = ppo.PPOTrainer(config, Duel, logger_creator=lambda c: UnifiedLogger(c, "logs"))
        result = trainer.train()
        path = trainer.save("saved")
        player = ppo.PPOTrainer(config=config, env=Duel)
        player.restore("saved/checkpoint_000001/checkpoint-1")
        env = Duel({{}})
        obs, done = env.reset(), {{"__all__": False}}
        while not done["__all__"]:
            actions = {{k: player.compute_action(x, policy_id=k) for k, x in obs.items()}}
            obs, reward, done, info = env.step(actions)
        weights = [one.get_policy("me").get_weights() for one in (trainer, player)]
        trainer.stop()
        player.stop()
    """,
}


def test_project_of_ray_1_trains_saves_and_plays(project):
    assert migrated(project, RAY_1).codes == []
    script = run_script()
    result = script["result"]
    assert (result["custom_metrics"]["t_mean"], result["policy_reward_mean"]["you"]) == (6, 6)
    assert script["info"]["me"] == {"t": 9, "TimeLimit.truncated": True}
    assert script["path"].endswith("checkpoint-1")
    np.testing.assert_equal(*script["weights"])
    assert "custom_metrics/t_mean" in (project / "logs" / "progress.csv").read_text()


@pytest.mark.slow
def test_tune_restores_an_old_checkpoint_and_stops_on_old_keys(project):
    with old() as algo:
        algo.train()
        algo.save(str(project / "old"))
    script = f"""
        from tests.support.old_stack import Walk
        from ray.rllib.algorithms.callbacks import DefaultCallbacks

        class Length(DefaultCallbacks):
            def on_episode_end(self, *, worker, episode, **kwargs):
                episode.custom_metrics["length"] = episode.length

        config = {{{SMALL}, "env": Walk, "model": {{"fcnet_hiddens": [8]}}, "callbacks": Length}}
        stop = {{"custom_metrics/length_max": 7, "training_iteration": 4}}
        trials = tune.run(
            "PPO", config=config, stop=stop, restore="old", checkpoint_at_end=True, local_dir="runs"
        ).trials
        algo = PPO.from_checkpoint(trials[0].checkpoint)
        action = algo.compute_single_action([0, 0])
        algo.stop()
    """
    migrated(project, script)
    found = run_script()
    result = found["trials"][0].last_result
    assert (result["training_iteration"], result["timesteps_total"]) == (2, 48)
    assert (found["algo"].iteration, found["action"] in range(3)) == (2, True)


def test_builder_takes_what_only_the_old_one_did(project):
    script = """
        from ray.tune.logger import NoopLogger

        algo = (
            PPOConfig()
            .environment("Pendulum-v1")
            .rollouts(num_rollout_workers=0, horizon=5)
            .training(train_batch_size=24, sgd_minibatch_size=12, optimizer={"weight_decay": 1})
            .build(logger_creator=lambda config: NoopLogger(config, "here"))
        )
        length = algo.train()["episode_len_mean"]
        algo.stop()
    """
    assert migrated(project, script).codes == ["M523"]
    with pytest.warns(UserWarning, match="Dropping `optimizer`"):
        found = run_script()
    assert (found["length"], found["algo"].logdir) == (5, "here")


@pytest.mark.parametrize("home", ["models", "_old_api_stack.models"])
def test_example_model_is_inherited_and_example_env_followed(project, home):
    script = f"""
        from gymnasium.spaces import Box, Discrete
        from ray.rllib.examples.env.action_mask_env import ActionMaskEnv
        from ray.rllib.examples.{home}.action_mask_model import TorchActionMaskModel

        class Cooled(TorchActionMaskModel):
            def forward(self, input_dict, state, seq_lens):
                logits, state = super().forward(input_dict, state, seq_lens)
                return logits / 2, state

        spaces = {{"action_space": Discrete(40), "observation_space": Box(-1, 1, (2,))}}
        algo = PPO({{{SMALL}, "env_config": spaces, "model": {{"custom_model": Cooled}}}}, ActionMaskEnv)
        result = algo.train()
        algo.stop()
    """
    assert migrated(project, script).classes == {"Cooled": "ported"}
    assert np.isfinite(run_script()["result"]["learners"]["default_policy"]["total_loss"])


def test_imports_that_moved_or_only_annotate(project):
    script = """
        from numpy import Inf, float, product as times
        from ray.rllib.evaluation.episode import Episode, MultiAgentEpisode
        from ray.rllib.examples.env.two_step_game import TwoStepGame

        def size(episode: Episode, other: "MultiAgentEpisode" = None) -> float:
            return float(times([2, 3]) / Inf)

        config = PPOConfig().rollouts(num_rollout_workers=0).environment(TwoStepGame)
    """
    migrated(project, script, status=0)
    found = run_script()
    assert found["size"](None) == 0
    assert found["TwoStepGame"].__module__ in sys.modules


def test_memory_on_nested_observations_with_further_layers(project):
    script = f"""
        from ray.rllib.examples.envs.classes.random_env import RandomEnv
        from gymnasium.spaces import Box, Tuple

        space = Tuple([Box(-1, 1, (3, 2)), Box(-1, 1, (2,))])
        model = {{"use_lstm": True, "post_fcnet_hiddens": [7], "max_seq_len": 4}}
        algo = PPO({{{SMALL}, "env_config": {{"observation_space": space}}, "model": model}}, RandomEnv)
        algo.train()
        width = algo.get_module().lstm.input_size
        algo.stop()
    """
    migrated(project, script)
    assert run_script()["width"] == 7


def test_config_for_the_new_stack_keeps_rllibs_own_algorithm(project):
    modern = """
        from ray.rllib.algorithms.ppo import PPO, PPOConfig

        PPO(PPOConfig().training(train_batch_size_per_learner=8)).save()
    """
    helper = (
        "from ray.rllib.algorithms.algorithm import Algorithm\n\nload = Algorithm.from_checkpoint\n"
    )
    write(project, {"modern.py": modern, "helper.py": helper})
    before = (project / "modern.py").read_text()
    migrated(project, 'PPO({"num_workers": 0}).get_policy()')
    assert [(project / name).read_text() for name in ("modern.py", "helper.py")] == [before, helper]


def test_member_that_the_adapter_lacks_is_still_reported(project):
    result = migrated(project, 'PPO({"num_workers": 0}).get_policy().learn_on_batch(1)', status=1)
    assert [f["message"] for f in result.json["findings"]] == [
        "a policy or worker has no learn_on_batch"
    ]


def test_one_file_does_not_stop_the_rest(project):
    starred = "from ray.rllib.models.gone import *\n" + MODEL.replace("torch.tanh", "swish")
    heir = IMPORTS + "from starred import Net\n\nclass Heir(Net):\n    pass\n"
    result = migrated(project, {"starred.py": starred, "heir.py": heir, "net.py": MODEL}, status=1)
    assert result.classes == {"Heir": "M104", "Net": "ported"}
    assert (project / "starred.py").read_text() == starred
    assert [f["path"] for f in result.json["findings"] if f["code"] == "M405"] == ["starred.py"]


@pytest.mark.slow
def test_report_of_400_findings_fits_one_screen(project):
    script = """
        from ray.rllib.agents.ppo import PPOTrainer
        from ray.rllib.execution.rollout_ops import ParallelRollouts

        ParallelRollouts(PPOTrainer({"soft_horizon": True, "optimizer": {"x": 1}}))
        PPOTrainer({"record_env": True})
    """
    write(project, {f"run_{number}.py": script for number in range(100)})
    assert len(migrate(project, "--check").json["findings"]) == 400
    lines = run(project, "--check").out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert [line[:10] for line in lines[:7]] == [
        *("Stops trai", "  100 M209", "  100 M511", "Trains dif", "  100 M501"),
        *("Advice:", "  100 M523"),
    ]
    assert run(project, "--check", "--all").out.count("run_99.py:") == 4


@pytest.mark.slow
def test_tune_gets_its_algorithm_and_options_from_a_file(project):
    script = f"""
        import json

        options = json.load(open("options.txt"))
        trials = tune.run(**options, config={{{SMALL}, "env": "CartPole-v1"}}).trials
    """
    options = '{"run_or_experiment": "PG", "local_dir": "runs", "stop": {"timesteps_total": 30}}'
    write(project, {"options.txt": options})
    assert migrated(project, script).status == 0
    assert run_script()["trials"][0].last_result["timesteps_total"] == 48
    assert any((project / "runs").iterdir())


def test_dead_import_that_only_a_comment_names_is_dropped(project):
    script = (
        "import ray.rllib.agents.qmix as qmix\n# mixer: 'qmix'\nPPO(config={'num_workers': 0})\n"
    )
    migrated(project, script)
    assert "import ray.rllib.agents" not in (project / "train.py").read_text()


@pytest.mark.usefixtures("local_ray")
def test_heir_of_one_of_gyms_own_envs(project):
    script = """
        from gym.envs.classic_control.cartpole import CartPoleEnv
        class Doubled(CartPoleEnv):
            def __init__(self, config=None):
                super().__init__()
            def reset(self):
                return 2 * super().reset()
            def step(self, action):
                obs, reward, done, info = super().step(action)
                return obs, 2 * reward, done, info
        small = {"num_workers": 0, "train_batch_size": 200, "num_sgd_iter": 1}
        algo = PPO(config=small, env=Doubled)
        result = algo.train()
        algo.stop()
    """
    migrated(project, script)
    result = run_script()["result"]
    assert result["episode_reward_mean"] == pytest.approx(2 * result["episode_len_mean"])


@pytest.mark.usefixtures("local_ray")
def test_function_with_the_arguments_of_ray_1(project):
    script = """
        def trial(config, reporter, checkpoint_dir=None):
            reporter(epochs=PPOConfig().update_from_dict(config).num_sgd_iter, start=checkpoint_dir)
        result = tune.run(trial, config={"num_sgd_iter": 2}, local_dir="out").trials[0].last_result
    """
    migrated(project, script)
    result = run_script()["result"]
    assert (result["epochs"], result["start"]) == (2, None)


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ('"observation_filter": lambda shape: None', "M501"),
        ('"callbacks": {"on_postprocess_traj": print}', "M503"),
        ('"multiagent": {"policies": {"a": (DQNTorchPolicy, None, None, {})}}', "M506"),
    ],
)
def test_what_the_adapter_cannot_do_is_a_finding(project, setting, code):
    script = "from ray.rllib.algorithms.dqn.dqn_torch_policy import DQNTorchPolicy\n"
    assert code in migrated(project, f"{script}PPO(config={{{setting}}})\n", status=1).codes


@pytest.mark.parametrize("method", GONE_METHODS)
def test_method_that_tunes_analysis_has_lost(project, method):
    assert not hasattr(tune.ExperimentAnalysis, method)
    script = f'tune.run("PPO", config={{"num_workers": 0}}).{method}()\n'
    assert migrated(project, script, status=1).codes == ["M511"]
