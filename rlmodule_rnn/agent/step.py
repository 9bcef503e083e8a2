"""One decision of one module, as a pure function of tensors. Acting and export share it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
import tree
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from rlmodule_rnn._util.nests import Nest, map_leaves, single_precision, where_rows
from rlmodule_rnn._util.spaces import leaf_spaces, leaf_values, nest_values
from rlmodule_rnn.agent.critic import critic_of
from rlmodule_rnn.agent.scaling import Scaling
from rlmodule_rnn.connectors.filters import is_normalized
from rlmodule_rnn.layers.distributions import ActionDistribution
from rlmodule_rnn.mends.value_scales import reward_scale_of
from rlmodule_rnn.modules import q_learning
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.modules.history import HISTORY, HistoryLength, advanced, keyed
from rlmodule_rnn.modules.inputs import NORMALIZED

#: What is carried between steps, batch axis first: the module's `state`, its `history` window,
#: and, where the first step is special, whether each row has `started`.
Memory = dict[str, Any]


@dataclass(frozen=True)
class EnvSettings:
    """The config's settings between the policy and the env, with RLlib's defaults."""

    normalize_actions: bool = True
    clip_actions: bool = False
    clip_rewards: bool | float | None = None


class PolicyStep:
    def __init__(self, module: RLModule, scaling: Scaling, settings: EnvSettings) -> None:
        """`module` becomes this step's own."""
        self.module, self.scaling, self.settings = module, scaling, settings
        is_torch = isinstance(module, torch.nn.Module)
        if is_torch:
            module.eval()
        #: None where there is none, or where it needs what the policy is not given.
        self.critic = critic_of(module)
        if hasattr(module, "drop_critic"):
            module.drop_critic()
        weights = module.parameters() if is_torch else ()
        if not all(p.isfinite().all() for p in weights if not torch.nn.parameter.is_lazy(p)):
            raise ValueError(
                f"{type(module).__name__} has NaN or infinite weights: training diverged. Use an "
                "earlier checkpoint."
            )
        arguments = module.get_ctor_args_and_kwargs()[1]  # Legacy code may edit the attributes.
        self.module_space = scaling.space if scaling.ignored else arguments["observation_space"]
        self.action_space = arguments["action_space"]
        self.action_leaves = leaf_spaces(self.action_space)
        self.history = getattr(module, "history_length", HistoryLength())
        self._initial_state = tree.map_structure(_as_tensor, module.get_initial_state())
        self._has_state = bool(tree.flatten(self._initial_state))
        #: Then acting, which runs in inference mode, saves itself the time axis.
        self._takes_bare_steps = type(module).__module__.startswith("rlmodule_rnn.modules.")
        self._is_normalized = is_normalized(module)
        self._bounds = [self._bounds_of(leaf) for leaf in self.action_leaves]
        # Each by `explore`.
        self._forwards = _lean(module, "inference"), _lean(module, "exploration")
        self._distributions = (
            module.get_inference_action_dist_cls,
            module.get_exploration_action_dist_cls,
        )

    def initial_memory(self, rows: int) -> Memory:
        history = map_leaves(_as_tensor, self.history.zeros(self.module_space, self.action_space))
        memory: Memory = {"state": self._initial_state, "history": history}
        if self.history.obs or self.history.rewards:
            memory["started"] = torch.tensor(False)
        return tree.map_structure(lambda x: x.expand(rows, *x.shape).clone(), memory)

    def decide(
        self,
        obs: list[Tensor],
        reward: Tensor | None,
        memory: Memory,
        explore: bool = False,
        columns: dict[str, Any] | None = None,
        seen: dict[str, Any] | None = None,
    ) -> tuple[list[Tensor], Tensor | None, Memory]:
        """The leaves of the policy's action, the logits, and the memory less that action.

        `seen` is filled with what the module got, without a time axis.
        """
        obs = list(map(single_precision, self.scaling(obs)))
        extra = dict(columns or {})
        if self._is_normalized:
            extra[NORMALIZED] = torch.ones(obs[0].shape[0], dtype=torch.bool)
        if self.history:
            extra[HISTORY] = window = self._window(obs, reward, memory)
            memory = {**memory, "history": advanced(window, keyed("obs", obs), axis=1)}
            if "started" in memory:
                memory["started"] = torch.ones_like(memory["started"])

        if seen is not None:
            seen |= {Columns.OBS: nest_values(self.module_space, obs), **extra}
        has_time = self._has_state and not (
            self._takes_bare_steps and torch.is_inference_mode_enabled()
        )
        timed = [x.unsqueeze(1) for x in obs] if has_time else obs
        batch = {Columns.OBS: nest_values(self.module_space, timed)}
        if extra:
            batch |= tree.map_structure(lambda x: x.unsqueeze(1), extra) if has_time else extra
        if self._has_state:
            batch[Columns.STATE_IN] = memory["state"]

        outputs = self._forwards[explore](batch)
        logits = outputs.get(Columns.ACTION_DIST_INPUTS)
        if self._has_state:
            memory = {**memory, "state": outputs[Columns.STATE_OUT]}
        if Columns.ACTIONS in outputs:
            return (
                self._leaves(map_leaves(torch.as_tensor, outputs[Columns.ACTIONS])),
                logits,
                memory,
            )
        return self.choose(logits, explore), logits, memory

    def choose(self, logits: Tensor, explore: bool = False) -> list[Tensor]:
        distribution = self._distributions[explore]().from_logits(logits)
        return self._leaves((distribution if explore else distribution.to_deterministic()).sample())

    def value(self, seen: dict[str, Any], memory: Memory, logits: Tensor | None) -> Tensor | None:
        """Of a step, from the memory before it, for a critic without a memory of its own."""
        if getattr(self.module, "learns_q_values", False) and logits is not None:
            scale = reward_scale_of(self.module)
            return logits.amax() * (scale.size if scale else 1)
        if self.critic is None:
            return None
        if self._has_state:
            seen = map_leaves(lambda x: x.unsqueeze(1), seen) | {Columns.STATE_IN: memory["state"]}
        try:
            return self.critic.compute_values(seen)
        except (NotImplementedError, AttributeError):  # RLlib's modules may have shed the layers.
            return None

    def probabilities(self, logits: Tensor | None, actions: list[Tensor]) -> Any:
        """Those with which one step's action is drawn when exploring."""
        if logits is None:
            return None
        logits = logits.reshape(1, -1)
        if getattr(self.module, "learns_q_values", False):
            return q_learning.probabilities(self.module, logits)
        distribution = self._distributions[True]().from_logits(logits)
        if isinstance(distribution, ActionDistribution):
            return distribution.probabilities(nest_values(self.action_space, actions))
        if isinstance(self.action_space, spaces.Discrete):
            choices = torch.arange(int(self.action_space.n))[:, None] + int(self.action_space.start)
            return torch.stack([distribution.logp(choice).exp() for choice in choices], -1)
        return None

    def _leaves(self, action: Nest) -> list[Tensor]:
        pairs = zip(self.action_leaves, leaf_values(self.action_space, action), strict=True)
        return [
            x if x.ndim == 1 and not leaf.shape else x.reshape(-1, *leaf.shape) for leaf, x in pairs
        ]

    def remember(self, actions: list[Tensor], memory: Memory) -> Memory:
        if not self.history.actions:
            return memory
        return {**memory, "history": advanced(memory["history"], keyed("actions", actions), axis=1)}

    def clipped(self, reward: Tensor) -> Tensor:
        if limit := self.settings.clip_rewards:
            return reward.sign() if limit is True else reward.clamp(-limit, limit)
        return reward

    def for_env(self, actions: list[Tensor]) -> list[Tensor]:
        """Rescale or clip Box actions, as RLlib's last connector does."""
        result = []
        for x, bounds in zip(actions, self._bounds, strict=True):
            if bounds is not None:
                low, high = bounds
                if not self.settings.normalize_actions:
                    x = x.to(low.dtype).clamp(low, high)
                elif low.is_floating_point():
                    x = (low + (x + 1.0) * (high - low) / 2.0).clamp(low, high)
                else:
                    x = low + x
            result.append(x)
        return result

    def _bounds_of(self, leaf: spaces.Space) -> tuple[Tensor, Tensor] | None:
        if not isinstance(leaf, spaces.Box):
            return None
        settings = self.settings
        applies = leaf.is_bounded() if settings.normalize_actions else settings.clip_actions
        return (torch.tensor(leaf.low), torch.tensor(leaf.high)) if applies else None

    def _window(self, obs: list[Tensor], reward: Tensor | None, memory: Memory) -> dict[str, Any]:
        window = dict(memory["history"])
        if self.history.obs:
            for key, x in keyed("obs", obs).items():
                first = x.unsqueeze(1).to(window[key].dtype)
                window[key] = where_rows(memory["started"], window[key], first)
        if self.history.rewards and reward is not None:
            reward = torch.where(memory["started"], self.clipped(reward), 0.0)
            window = advanced(window, {"rewards": reward}, axis=1)
        return window


def _as_tensor(value: Nest) -> Tensor:
    tensor = torch.as_tensor(value).detach()
    return tensor.float() if tensor.is_floating_point() else tensor


def _lean(module: RLModule, name: str) -> Any:
    """RLlib's public method only adds a switch to eval mode, which takes longer than the step."""
    public = f"forward_{name}"
    is_stock = getattr(type(module), public) in (
        getattr(c, public) for c in (TorchRLModule, BaseModule)
    )
    return getattr(module, f"_{public}" if is_stock else public)
