"""Models that compute what RLlib's example models did, and keep their weights' names."""

from __future__ import annotations

from typing import Any

import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor, nn

from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.ported.defaults import ModelConfig
from rlmodule_rnn.ported.module import PortedModule, PortedRecurrentModule
from rlmodule_rnn.ported.networks import DQNTorchModel, FullyConnectedNetwork
from rlmodule_rnn.ported.preprocessing import Preprocessor
from rlmodule_rnn.ported.views import SeqLens, State

#: What the old stack added to the logit of an illegal action.
_RULED_OUT = -3.4e38


def _masked(logits: Tensor, mask: Tensor) -> Tensor:
    return logits + mask.log().clamp_min(_RULED_OUT)


class TorchActionMaskModel(PortedModule):
    """A dense network on `obs["observations"]`, under the mask in `obs["action_mask"]`."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Space,
        num_outputs: Any,
        model_config: ModelConfig,
        name: str,
        **options: Any,
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        parts = getattr(obs_space, "original_space", obs_space)
        if not (isinstance(parts, spaces.Dict) and {"action_mask", "observations"} <= set(parts)):
            raise ValueError(
                f'{type(self).__name__} needs a Dict with "action_mask" and "observations", but '
                f"the observation space is {parts}."
            )
        self.no_masking = model_config.get("custom_model_config", {}).get("no_masking", False)
        self.internal_model = FullyConnectedNetwork(
            parts["observations"], action_space, num_outputs, model_config, f"{name}_internal"
        )

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        obs = input_dict["obs"]
        logits = self.internal_model({"obs": obs["observations"]})[0]
        return logits if self.no_masking else _masked(logits, obs["action_mask"]), state

    def value_function(self) -> Tensor:
        return self.internal_model.value_function()


class TorchParametricActionsModel(DQNTorchModel):
    """Scores each row of `obs["avail_actions"]` by its product with an embedding of the cart."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Space,
        num_outputs: Any,
        model_config: ModelConfig,
        name: str,
        true_obs_shape: tuple[int, ...] = (4,),
        action_embed_size: int = 2,
        **options: Any,
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name, **options)
        cart = spaces.Box(-1, 1, true_obs_shape)
        self.action_embed_model = FullyConnectedNetwork(
            cart, action_space, action_embed_size, model_config, f"{name}_action_embed"
        )

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        obs = input_dict["obs"]
        intent = self.action_embed_model({"obs": obs["cart"]})[0]
        return _masked((obs["avail_actions"] * intent[:, None]).sum(-1), obs["action_mask"]), state

    def value_function(self) -> Tensor:
        return self.action_embed_model.value_function()


class TorchRNNModel(PortedRecurrentModule):
    """One dense layer and an LSTM, which both heads share."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Space,
        num_outputs: Any,
        model_config: ModelConfig,
        name: str,
        fc_size: int = 64,
        lstm_state_size: int = 256,
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.fc_size, self.lstm_state_size = fc_size, lstm_state_size
        self.obs_size = Preprocessor(obs_space).size
        self.fc1 = nn.Linear(self.obs_size, fc_size)
        self.lstm = nn.LSTM(fc_size, lstm_state_size, batch_first=True)
        self.action_branch, self.value_branch = (
            nn.Linear(lstm_state_size, width) for width in (num_outputs, 1)
        )

    def initial_state_list(self) -> list[Tensor]:
        return list(torch.zeros(2, self.lstm_state_size))

    def forward_rnn(self, inputs: Tensor, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        self._features, layers = self.lstm(self.fc1(inputs).relu(), [x[None] for x in state])
        return self.action_branch(self._features), [x[0] for x in layers]

    def value_function(self) -> Tensor:
        return self.value_branch(self._features).flatten()
