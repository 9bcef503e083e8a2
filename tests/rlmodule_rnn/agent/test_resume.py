"""Training goes on from a converted checkpoint where the old Ray left off."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rlmodule_rnn import Agent, resume
from rlmodule_rnn.checkpoints.converted import Converted
from rlmodule_rnn.ported import BuiltInModel
from tests.support.old_checkpoints import converted, expected, old
from tests.support.rl import NoiseEnv, on_learners

pytestmark = pytest.mark.usefixtures("local_ray")
BOX = spaces.Box(-1, 1, (4,))


def small(config, *env_spaces):
    config.environment(NoiseEnv, env_config={"spaces": env_spaces}, disable_env_checking=True)
    return config.env_runners(num_env_runners=0).training(
        train_batch_size=60, minibatch_size=None, num_epochs=1
    )


def optimizer_of(algo, name="default_policy"):
    def read(learner):
        ((_, optimizer),) = learner.get_optimizers_for_module(name)
        named = learner.module[name].named_parameters()
        state = {key: dict(optimizer.state[p]) for key, p in named if p in optimizer.state}
        return state, optimizer.param_groups[0]["lr"]

    return on_learners(algo, read)[0]


def assert_has_optimizer(algo, folder, name="default_policy"):
    state, saved = optimizer_of(algo, name)[0], Converted.read(folder).optimizer
    assert state.keys() == saved.keys()
    for key, own in saved.items():
        np.testing.assert_equal({k: np.asarray(x) for k, x in state[key].items()}, own)


def filter_counts(runner):
    state = runner.get_state()["env_to_module_connector"]["OldMeanStdFilter"]["statistics"]
    return {name: sum(part["count"] for part in parts.values()) for name, parts in state.items()}


@pytest.mark.slow
def test_cartpole_keeps_its_return(monkeypatch):
    folder = converted("2.9.3", "cartpole")
    config = PPOConfig().environment("CartPole-v1").debugging(seed=0)
    config.env_runners(num_env_runners=1, num_envs_per_env_runner=2)
    # As it was trained, by the time that it was saved.
    config.training(train_batch_size=2000, num_epochs=6, lr=[[0, 1.0], [24_000, 0.003]])
    with monkeypatch.context() as patch:
        # RLlib drops this message to a runner that is still busy with the one before.
        patch.setattr(EnvRunnerGroup, "foreach_env_runner_async_fetch_ready", lambda *_, **__: [])
        algo = resume(config, folder)
    try:
        assert_has_optimizer(algo, folder / "default_policy")
        assert optimizer_of(algo)[1] == pytest.approx(0.003)
        saved = Converted.read(folder / "default_policy")
        kl_coeff = on_learners(algo, lambda x: float(x.curr_kl_coeffs_per_module["default_policy"]))
        assert kl_coeff == pytest.approx([saved.kl_coeff])
        assert saved.kl_coeff != config.kl_coeff
        results = [algo.train() for _ in range(2)]
        assert optimizer_of(algo)[1] == pytest.approx(0.003)
        assert filter_counts(algo.env_runner)["None"] >= saved.statistics.count + 4000
        agent = Agent(algo)
        with pytest.raises(ValueError, match="reads filtered observations"):
            Agent(algo.get_module())
    finally:
        algo.stop()
    assert [result["training_iteration"] for result in results] == [13, 14]
    assert results[0]["num_env_steps_sampled_lifetime"] - saved.env_steps == pytest.approx(
        2000, abs=5
    )
    for result in results:
        assert (
            result["env_runners"]["episode_return_mean"]
            >= expected("2.9.3", "cartpole")["training_return"]
        )
    env, steps, done = gymnasium.make("CartPole-v1"), 0, False
    obs = env.reset(seed=0)[0]
    while not done:
        obs, _, terminated, truncated, _ = env.step(agent.act(obs))
        steps, done = steps + 1, terminated or truncated
    assert steps == 500
    assert config.observation_filter == "NoFilter"


def test_custom_model_under_another_algorithm():
    folder = converted("1.13.0", "custom")
    obs_space = spaces.Dict(
        action_mask=spaces.Box(0, 1, (3,)), kind=spaces.Discrete(3), where=spaces.Box(-1, 1, (2,))
    )
    algo = resume(
        small(APPOConfig(), obs_space, spaces.Discrete(3)).learners(num_learners=0), folder
    )
    try:
        assert_has_optimizer(algo, folder / "default_policy")
        pairs = on_learners(algo, lambda x: x.module["default_policy"].get_target_network_pairs())
        for module in (pairs[0][0][1], algo.env_runner.module):
            np.testing.assert_equal(
                module.get_state(),
                Agent.from_checkpoint(folder)._policies.steps["default_policy"].module.get_state(),
            )
    finally:
        algo.stop()


class Two(MultiAgentEnv):
    def __init__(self, config=None):
        super().__init__()
        self.agents = self.possible_agents = ["left", "right"]
        self.observation_spaces = {"left": BOX, "right": spaces.Box(10, 30, (3,))}
        self.action_spaces = {"left": spaces.Discrete(2), "right": spaces.Box(-1, 1, (1,))}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {name: space.sample() for name, space in self.observation_spaces.items()}, {}

    def step(self, actions):
        t, obs = self.t + 1, self.reset()[0]
        self.t = t
        return obs, dict.fromkeys(actions, 1.0), {"__all__": t == 7}, {"__all__": False}, {}


def test_two_policies_with_their_filters():
    folder = converted("1.13.0", "two_policies")
    config = small(PPOConfig()).environment(Two).training(lr=0.0)
    with pytest.raises(ValueError, match="has the policy 'left', but the config has only"):
        resume(config, folder)
    config.multi_agent(policies={"left", "right"}, policy_mapping_fn=lambda agent, *_, **__: agent)
    algo = resume(config.evaluation(evaluation_interval=9), folder)
    try:
        for name in ("left", "right"):
            assert_has_optimizer(algo, folder / name, name)
        count = Converted.read(folder / "left").statistics.count
        for runner in (algo.env_runner, algo.eval_env_runner):
            assert filter_counts(runner) == {"left": count, "right": count}
        # The learner sees what the rollouts saw.
        assert abs(algo.train()["learners"]["right"]["mean_kl_loss"]) < 1e-6
    finally:
        algo.stop()


def test_a_config_that_does_not_fit():
    folder, actions = converted("2.9.3", "use_attention"), spaces.Discrete(3)

    def with_spec(**changes):
        saved = Agent.from_checkpoint(folder)._policies.steps["default_policy"].module.model_config
        spec = RLModuleSpec(BuiltInModel, model_config=saved | changes)
        return small(PPOConfig(), BOX, actions).rl_module(rl_module_spec=spec)

    with pytest.raises(
        ValueError, match=r"bias is \(9,\) in the module and \(8,\) in the checkpoint"
    ):
        resume(with_spec(fcnet_hiddens=[9]), folder)
    with pytest.warns(UserWarning, match="trained with `fcnet_activation='tanh'`"):
        resume(with_spec(fcnet_activation="relu"), folder).stop()
    with pytest.raises(ValueError, match="trained on the observation_space"):
        resume(small(PPOConfig(), spaces.Discrete(4), actions), folder)
    with pytest.raises(ValueError, match="trained without an observation filter"):
        resume(with_spec().env_runners(observation_filter="MeanStdFilter"), folder)
    with pytest.raises(ValueError, match="Convert it with `migrate checkpoint"):
        resume(with_spec(), old("2.9.3", "use_attention"))
