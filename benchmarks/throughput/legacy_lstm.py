"""An old-stack LSTM with the same layers as the others, which the benchmark ports."""

import torch
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from torch import nn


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
