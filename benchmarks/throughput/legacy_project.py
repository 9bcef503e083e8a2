"""An old-stack project, which the benchmark migrates: an LSTM, and callbacks at every step."""

import torch
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from torch import nn

from throughput import work


class LegacyLSTM(RecurrentNetwork, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, width=64):
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.encoder = nn.Linear(obs_space.shape[0], width)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.pi = nn.Linear(width, num_outputs)
        self.vf = nn.Linear(width, 1)

    def get_initial_state(self):
        return [torch.zeros(self.lstm.hidden_size), torch.zeros(self.lstm.hidden_size)]

    def forward_rnn(self, inputs, state, seq_lens):
        encoded = torch.tanh(self.encoder(inputs))
        self._features, (h, c) = self.lstm(encoded, (state[0][None], state[1][None]))
        return self.pi(self._features), [h[0], c[0]]

    def value_function(self):
        return self.vf(self._features).reshape(-1)


class Angles(DefaultCallbacks):
    def on_episode_start(self, *, episode, **kwargs):
        episode.user_data["angles"] = []

    def on_episode_step(self, *, episode, base_env, env_index, **kwargs):
        episode.user_data["angles"].append(base_env.get_sub_environments()[env_index].pole.state[2])

    def on_episode_end(self, *, episode, **kwargs):
        episode.custom_metrics["widest_angle"] = max(episode.user_data["angles"])


def build():
    model = {"custom_model": LegacyLSTM, "max_seq_len": work.MAX_SEQ_LEN, "vf_share_layers": True}
    config = (
        PPOConfig()
        .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        .environment(work.BlindCartPole)
        .callbacks(Angles)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=work.ENVS)
        .training(train_batch_size=work.BATCH, minibatch_size=work.MINIBATCH, model=model)
        .training(lr=work.LEARNING_RATE, num_epochs=work.EPOCHS, lambda_=0.95)
        .training(use_kl_loss=False, kl_coeff=0.0)
        .debugging(seed=0, log_level="ERROR", log_sys_usage=False)
    )
    return config.build()
