"""The old SAC's model: a policy network, one or two critics and the temperature."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
import tree
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._old_stack.sac import NETWORKS, SAC_HEADS, keywords_of
from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.ported import catalog, distributions
from rlmodule_rnn.ported.adapter.distribution import ForModel
from rlmodule_rnn.ported.defaults import ModelConfig, with_defaults
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.ported.views import SeqLens, State


class SACTorchModel(PortedModule):
    """`forward` gives what its networks take, which is the observation unless overridden."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Any,
        num_outputs: int | None,
        model_config: ModelConfig,
        name: str,
        policy_model_config: ModelConfig | None = None,
        q_model_config: ModelConfig | None = None,
        twin_q: bool = False,
        initial_alpha: float = 1.0,
        target_entropy: float | str | None = None,
    ) -> None:
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        if not isinstance(action_space, (spaces.Discrete, spaces.Box)):
            raise ValueError(f"SAC needs a Discrete or a Box action space, not {action_space}.")
        self.discrete = isinstance(action_space, spaces.Discrete)
        self.action_dim = size = int(spaces.flatdim(action_space))
        for_policy, for_critic = (size, size) if self.discrete else (2 * size, 1)
        self.action_model = self.build_policy_model(
            self.obs_space, for_policy, policy_model_config, "policy_model"
        )
        critic = partial(
            self.build_q_model, self.obs_space, action_space, for_critic, q_model_config
        )
        self.q_net = critic("q")
        self.twin_q_net = critic("twin_q") if twin_q else None
        if target_entropy in (None, "auto"):
            target_entropy = 0.98 * math.log(size) if self.discrete else -size
        self.log_alpha = nn.Parameter(torch.tensor([math.log(initial_alpha)]))
        self.target_entropy = nn.Parameter(torch.tensor([target_entropy]).float(), False)

    def build_policy_model(
        self, obs_space: Any, num_outputs: int, policy_model_config: Any, name: str
    ) -> Any:
        return catalog.get_model_v2(
            obs_space, self.action_space, num_outputs, policy_model_config, name=name
        )

    def build_q_model(
        self, obs_space: Any, action_space: Any, num_outputs: int, q_model_config: Any, name: str
    ) -> Any:
        own = getattr(obs_space, "original_space", obs_space)
        is_vector = isinstance(own, spaces.Box) and len(own.shape) == 1
        self.concat_obs_and_actions = is_vector and not self.discrete
        if self.concat_obs_and_actions:
            obs_space = spaces.Box(-math.inf, math.inf, (own.shape[0] + action_space.shape[0],))
        elif not self.discrete:
            obs_space = spaces.Tuple([own, action_space])
        return catalog.get_model_v2(obs_space, action_space, num_outputs, q_model_config, name=name)

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Any, State]:
        return input_dict["obs"], state

    def get_action_model_outputs(
        self, model_out: Any, state_in: State | None = None, seq_lens: SeqLens = None
    ) -> Any:
        is_input = isinstance(model_out, dict) and "obs" in model_out
        inputs = dict(model_out) if is_input else {"obs": model_out}
        inputs["obs"] = _joined_for(self.action_model, inputs["obs"])
        return self.action_model(inputs, state_in or [], seq_lens)

    def get_policy_output(self, model_out: Any) -> Tensor:
        """Ray 1's name, which gave no state."""
        return SACTorchModel.get_action_model_outputs(self, model_out)[0]

    def get_q_values(self, model_out: Any, actions: Tensor | None = None) -> Any:
        return self._get_q_value(model_out, actions, self.q_net)

    def get_twin_q_values(self, model_out: Any, actions: Tensor | None = None) -> Any:
        return self._get_q_value(model_out, actions, self.twin_q_net)

    def _get_q_value(self, model_out: Any, actions: Tensor | None, net: Any) -> Any:
        obs = _joined_for(net, model_out)
        if actions is not None:
            obs = torch.cat([obs, actions], -1) if self.concat_obs_and_actions else (obs, actions)
        return net({"obs": obs, "is_training": True}, [], None)

    def policy_variables(self) -> list[Tensor]:
        return self.action_model.variables()

    def q_variables(self) -> list[Tensor]:
        return self.q_net.variables() + (self.twin_q_net.variables() if self.twin_q_net else [])

    # What the new stack asks of it.

    def _as_logits(self, model_out: Any) -> Tensor:
        if type(self).get_policy_output is not SACTorchModel.get_policy_output:
            logits = self.get_policy_output(model_out)
        else:
            logits = _first(self.get_action_model_outputs(model_out))
        self.__dict__["_last_decision"] = model_out, logits
        return logits

    def _critics(self, model_out: Any, actions: Tensor | None) -> list[Tensor]:
        methods = (self.get_q_values, self.get_twin_q_values)[: 1 + self._has_twin]
        given = () if actions is None else (actions,)
        return [_first(method(model_out, *given)) for method in methods]

    def value_function(self) -> Tensor:
        """The critics' mean value of the policy's choice. SAC's loss does not use it."""
        model_out, logits = self._last_decision
        if isinstance(self.action_space, spaces.Discrete):
            return (torch.stack(self._critics(model_out, None)).mean(0) * logits.softmax(-1)).sum(
                -1
            )
        return torch.stack(self._critics(model_out, logits.chunk(2, -1)[0].tanh())).mean(0)[:, 0]

    def _forward_train(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        return {} if self.has_own_learner else self._forward(batch)

    def _prepare_arguments(self, config: dict[str, Any]) -> dict[str, Any]:
        heads, space = config.get(SAC_HEADS) or {}, self.action_space
        keywords = keywords_of(config)
        self._has_twin = bool(keywords["twin_q"])
        if not config["custom_action_dist"] and isinstance(space, spaces.Box):
            chosen: Any = distributions.TorchDiagGaussian
            if heads.get("normalize_actions", True):
                is_beta = heads.get("_use_beta_distribution")
                chosen = distributions.TorchBeta if is_beta else distributions.TorchSquashedGaussian
            self.action_dist_cls = ForModel(self, space, False, chosen, 2 * math.prod(space.shape))
        return keywords | {key: with_defaults(keywords[key]) for key in NETWORKS}


def _first(outputs: Any) -> Tensor:
    """Ray 2's methods also return a state."""
    return outputs[0] if isinstance(outputs, tuple) else outputs


def _joined_for(network: Any, obs: Nest) -> Any:
    if isinstance(obs, Tensor) or not isinstance(network.obs_space, spaces.Box):
        return obs
    parts = tree.flatten(list(obs.values()) if isinstance(obs, dict) else obs)
    return torch.cat([x[:, None] if x.ndim == 1 else x for x in parts], -1)
