"""Small DQN and SAC configs, and a bench that opens up their learners."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.sac import SACConfig

from rlmodule_rnn import configure, recurrent_q_spec, recurrent_sac_spec
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.modules.history import HISTORY
from tests.support.fast import MASKED
from tests.support.rl import THREE, NoiseEnv, on_learners

POLICY = "default_policy"
FROM_TWO = Discrete(3, start=2)
WIDE = Box(-2, 5, (2, 2))
PAST = {"prev_action": True, "prev_reward": True}
SMALL = {"hidden_size": 8, "max_seq_len": 5}
needs_ray = pytest.mark.usefixtures("local_ray")


def config_for(algorithm, obs_space=MASKED, action_space=THREE, training=None, **options):
    kind, spec = {"DQN": (DQNConfig, recurrent_q_spec), "SAC": (SACConfig, recurrent_sac_spec)}[algorithm]  # fmt: skip
    env_config = {"spaces": (obs_space, action_space)}
    return (
        kind()
        .environment(NoiseEnv, env_config=env_config, disable_env_checking=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=3, rollout_fragment_length=7)
        .rl_module(rl_module_spec=spec(**SMALL | options))
        .training(train_batch_size_per_learner=40, num_steps_sampled_before_learning_starts=60)
        .training(gamma=0.9, **training or {})
        .reporting(min_sample_timesteps_per_iteration=100, min_time_s_per_iteration=0)
        .debugging(seed=0)
    )


class Bench:
    """An algorithm whose buffer is full and whose weights have not moved."""

    def __init__(self, config):
        self.algo = algo = configure(config).build_algo()
        (self.learner,) = on_learners(algo, lambda learner: learner)
        self.module = self.learner.module[POLICY]
        for _ in range(6):
            algo.local_replay_buffer.add(algo.env_runner.sample())
        self.stored = {episode.id_: episode for episode in algo.local_replay_buffer.episodes}
        algo.stop()

    def batch(self):
        config = self.algo.config
        self.sequences = self.algo.local_replay_buffer.sample(
            num_items=60,
            n_step=1,
            batch_length_T=config.model_config.get("max_seq_len", 0) * self.module.is_stateful(),
            lookback=int(self.module.is_stateful()),
            min_batch_length_T=getattr(config, "burn_in_len", 0),
            sample_episodes=True,
        )
        return self.batch_of(self.sequences)

    def batch_of(self, sequences):
        connector, episodes = self.learner._learner_connector, copy.deepcopy(sequences)
        return connector(rl_module=self.learner.module, batch={}, episodes=episodes, shared_data={})

    def loss(self, batch):
        torch.manual_seed(0)
        outputs = self.learner.module.forward_train(batch)
        return self.learner.compute_losses(fwd_out=outputs, batch=batch)

    def gradients(self, batch):
        return copy.deepcopy(list(self.learner.compute_gradients(self.loss(batch)).values()))

    def move_target(self):
        ((_, target),) = self.module.get_target_network_pairs()
        for weight in target.parameters():
            weight += 0.3 * torch.randn_like(weight)
        return target

    def transitions(self, burn_in=0):
        """For each step with a loss: a function that gives any network's batches up to it."""
        for sequence in self.sequences:
            episode, start = self.stored[sequence.id_], sequence.t_started
            for t in range(start + (burn_in if start else 0), start + len(sequence)):
                ends = episode.is_terminated and t + 1 == len(episode)
                yield episode, start, t, 0.9 * (not ends)

    def steps(self, episode, start, stop):
        """A batch of one row, made from the episode alone."""
        times = range(start, stop + 1)
        batch = {"obs": map_leaves(row, episode.get_observations(list(times)))}
        if self.module.history_length:
            actions, rewards = episode.get_actions(), episode.get_rewards()
            batch[HISTORY] = {
                "actions_0": row([[actions[t - 1] * (t > 0)] for t in times]),
                "rewards": row([[rewards[t - 1] * (t > 0)] for t in times]).float(),
            }
        if not self.module.is_stateful():
            return map_leaves(lambda x: x[:, -1], batch)
        state = episode.get_extra_model_outputs("state_out", start - 1) if start else None
        return batch | {"state_in": map_leaves(row, state or self.module.get_initial_state())}


def row(x):
    return torch.as_tensor(np.array(x))[None]
