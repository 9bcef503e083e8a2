"""RLlib's faults are mended. Where a test also runs RLlib alone, it fails once Ray has a fix."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env.multi_agent_env import make_multi_agent
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rlmodule_rnn import Agent, configure, recurrent_spec
from tests.support.fast import runner_for

pytestmark = pytest.mark.usefixtures("local_ray")

NAME = "default_policy"


class Levels(gymnasium.Env):
    """The observation is a level that is drawn at each reset. A step pays 1."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, config):
        self.config = config

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.random(1).astype(np.float32)
        self.left = self.np_random.choice(self.config.get("lengths", [5]))
        return self.level, {}

    def step(self, action):
        self.left -= 1
        return self.level, 1.0, False, bool(self.left == 0), {}


class TrueCritic(TorchRLModule, ValueFunctionAPI):
    """With a discount of 0.99, no state of `Levels` is worth more or less than 100."""

    def setup(self):
        self.pi = torch.nn.Linear(1, 2)

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.pi(batch["obs"])}

    def compute_values(self, batch, embeddings=None):
        return 100 + self.model_config.get("error", 0) * batch["obs"][..., 0]


def config_for(cls=PPOConfig, envs=1, spec=None, **env_config):
    config = cls().environment(Levels, env_config=env_config).debugging(seed=0)
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=envs).learners(num_learners=0)
    return config.rl_module(rl_module_spec=spec or recurrent_spec(hidden_size=4))


def runner_of(config, mended):
    return runner_for(config, mended == "fast") if mended else SingleAgentEnvRunner(config=config)


def loss_of(config, mended):
    """A learner that has seen one batch, and that batch."""
    runner = runner_of(config, mended)
    spec = config.get_multi_rl_module_spec(spaces=runner.get_spaces())
    learner = config.learner_class(config=config, module_spec=spec)
    learner.build()
    learner.module.set_state({NAME: runner.module.get_state()})
    episodes = runner.sample(num_timesteps=48)
    batch = learner._learner_connector(rl_module=learner.module, batch={}, episodes=episodes)
    learner.compute_losses(fwd_out=learner.module.forward_train(batch), batch=batch)
    return learner, batch[NAME]


MENDED = pytest.mark.parametrize("mended", [None, "plain", "fast"])


@pytest.mark.parametrize("mended", [None, "plain"])
def test_advantages_are_standardised_over_trained_steps(mended):
    spec = RLModuleSpec(TrueCritic, model_config={"error": 1})
    _, batch = loss_of(config_for(spec=spec), mended)
    spread = float(batch["advantages"][batch["loss_mask"]].std(correction=0))
    assert (spread == pytest.approx(1, abs=1e-3)) == bool(mended)


@pytest.mark.parametrize("mended", [None, "plain"])
def test_true_critic_has_no_loss_under_vtrace(mended):
    config = config_for(IMPALAConfig, spec=RLModuleSpec(TrueCritic))
    learner, _ = loss_of(config.env_runners(rollout_fragment_length=29), mended)
    loss = float(learner.metrics.peek((NAME, "vf_loss")))
    assert loss < 1e-6 if mended else loss > 100


@pytest.mark.parametrize("cls", [APPOConfig, IMPALAConfig])
def test_vtrace_is_never_given_shuffled_steps(cls):
    config = config_for(cls).training(shuffle_batch_per_epoch=True)
    assert not configure(config).shuffle_batch_per_epoch


@pytest.mark.parametrize("mended", [None, "plain"])
def test_kl_coefficient_follows_all_minibatches(mended):
    config = config_for(spec=RLModuleSpec(TrueCritic)).training(kl_coeff=1.0, kl_target=0.01)
    learner, batch = loss_of(config, mended)
    for logits in (batch["action_dist_inputs"] + torch.tensor([3, 0]), batch["action_dist_inputs"]):
        learner.compute_losses(fwd_out={NAME: {"action_dist_inputs": logits}}, batch={NAME: batch})
    learner.after_gradient_based_update(timesteps={})
    assert float(learner.curr_kl_coeffs_per_module[NAME]) == (1.5 if mended else 0.5)


@MENDED
@pytest.mark.parametrize("envs", [1, 3])
def test_seeded_episodes_differ_and_repeat_in_another_run(mended, envs):
    def levels():
        runner = runner_of(config_for(envs=envs), mended)
        calls = [runner.sample(num_episodes=envs) for _ in range(4)]
        return [float(e.get_observations(0)[0]) for call in calls for e in call]

    seen = levels()
    assert len(set(seen)) == envs * (4 if mended else 1)
    assert seen == levels()


@MENDED
@pytest.mark.parametrize("counted", [False, True], ids=["training", "evaluation"])
def test_long_episodes_are_sampled_as_often_as_short_ones(mended, counted):
    config = config_for(envs=4, lengths=[1, 15]).debugging(seed=None if not mended else 0)
    config.env_runners(batch_mode="complete_episodes", rollout_fragment_length=4)
    runner = runner_of(config, mended)
    request = {"num_episodes": 4} if counted else {}
    lengths = [len(episode) for _ in range(40) for episode in runner.sample(**request)]
    assert (np.mean(lengths) > 6.6) == bool(mended)


@MENDED
def test_each_env_has_its_number(mended):
    envs = runner_of(config_for(envs=3), mended).env.unwrapped.envs
    assert [env.unwrapped.config.vector_index for env in envs] == ([0, 1, 2] if mended else [0] * 3)


def test_each_env_of_many_agents_has_its_number():
    numbers = []

    def make(context):
        numbers.append(context.vector_index)
        return Levels(context)

    config = config_for(envs=3).environment(make_multi_agent(make))
    runner_of(config.multi_agent(policies={"a"}, policy_mapping_fn=lambda *_, **__: "a"), "plain")
    assert numbers[-3:] == [0, 1, 2]


def test_slow_envs_are_waited_for_unless_a_limit_is_set():
    assert config_for().sample_timeout_s is not None
    assert configure(config_for()).sample_timeout_s is None
    assert configure(config_for().env_runners(sample_timeout_s=5)).sample_timeout_s == 5


class Ramp(gymnasium.Env):
    """Each action is the reward and, scaled, the next observation."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, config=None):
        pass

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.float32(10 * action), float(action[0]), self.t == 6, False, {}


@pytest.mark.parametrize("fast", [False, True])
def test_evaluation_scores_what_an_agent_plays(fast):
    config = config_for(spec=recurrent_spec(hidden_size=4, normalize_observations=True))
    config.environment(Ramp).training(train_batch_size=48, minibatch_size=48, num_epochs=1)
    greedy = {"explore": False, "metrics_num_episodes_for_smoothing": 1}
    config.evaluation(evaluation_interval=1, evaluation_duration=1, evaluation_config=greedy)
    algo = configure(config, fast=fast).build_algo()
    for _ in range(2):
        score = algo.train()["evaluation"]["env_runners"]["episode_return_mean"]
        agent, env = Agent(algo), Ramp()
        obs, rewards = env.reset()[0], []
        for _ in range(6):
            obs, reward, *_ = env.step(agent.act(obs))
            rewards.append(reward)
        assert score == pytest.approx(sum(rewards), abs=1e-4)
    algo.stop()
