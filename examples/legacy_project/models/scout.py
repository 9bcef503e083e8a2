import torch
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from torch import nn


class Scout(RecurrentNetwork, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, width=64):
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.gru = nn.GRU(obs_space.shape[0], width, batch_first=True)
        self.pi, self.vf = nn.Linear(width, num_outputs), nn.Linear(width, 1)

    def get_initial_state(self):
        return [torch.zeros(self.gru.hidden_size)]

    def forward_rnn(self, inputs, state, seq_lens):
        self._features, h = self.gru(inputs, state[0][None])
        return self.pi(self._features), [h[0]]

    def value_function(self):
        return self.vf(self._features).reshape(-1)
