import gym
import torch
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork as TorchFC
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.utils.torch_ops import FLOAT_MIN
from torch import nn


class Picker(TorchModelV2, nn.Module):
    """Chooses among the legal actions."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        # The symbol arrives one-hot.
        symbol = gym.spaces.Box(0, 1, (obs_space.original_space["symbol"].n,))
        self.net = TorchFC(symbol, action_space, num_outputs, model_config, name + "_net")

    def forward(self, input_dict, state, seq_lens):
        logits, _ = self.net({"obs": input_dict["obs"]["symbol"]})
        penalty = torch.log(input_dict["obs"]["action_mask"]).clamp(min=FLOAT_MIN)
        return logits + penalty, state

    def value_function(self):
        return self.net.value_function()


ModelCatalog.register_custom_model("picker", Picker)
