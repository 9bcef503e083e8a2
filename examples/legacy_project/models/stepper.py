import numpy as np
import torch
from ray.rllib.models.torch.misc import SlimFC
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.utils.annotations import override
from torch import nn


class Stepper(TorchModelV2, nn.Module):
    """A bare cell: it can act, but the old stack could never train it on sequences."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.cell = nn.LSTMCell(int(np.product(obs_space.shape)), 32)
        self.pi = SlimFC(32, num_outputs)
        self.vf = SlimFC(32, 1)

    @override(TorchModelV2)
    def get_initial_state(self):
        return [torch.zeros(32), torch.zeros(32)]

    @override(TorchModelV2)
    def forward(self, input_dict, state, seq_lens):
        h, c = self.cell(input_dict["obs_flat"], state)
        self._value = self.vf(h).squeeze(1)
        return self.pi(h), [h, c]

    @override(TorchModelV2)
    def value_function(self):
        return self._value
