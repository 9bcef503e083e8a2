"""The layers that the old stack's DQN put on top of a model, and the Q values that they give."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.algorithms.dqn.dqn_learner import ATOMS, QF_LOGITS
from torch import Tensor, nn

from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.modules.q_learning import MASKED
from rlmodule_rnn.ported.layers import NoisyLayer, SlimFC

#: The key of the model config under which a port finds the fields of `QHeads`.
Q_HEADS = "q_heads"
_ADDED_BY_DQN = {"double_q", "dueling", "epsilon"}


@dataclass(frozen=True)
class QHeads:
    """The settings of DQN that shaped a model, with their old names and defaults."""

    #: How many numbers the model itself must return for each step.
    width: int
    hiddens: Any = (256,)
    dueling: bool = True
    num_atoms: int = 1
    noisy: bool = False
    v_min: float = -10.0
    v_max: float = 10.0
    sigma0: float = 0.5
    #: What `ParameterNoise` exploration added.
    layer_norm: bool = False

    @classmethod
    def of(
        cls, model_config: Mapping[str, Any], name: str, action_space: spaces.Space
    ) -> QHeads | None:
        """None unless the module `name` is built for DQN. `model_config` has the old defaults."""
        given = model_config.get(Q_HEADS)
        if given is None:
            if model_config.keys() >= _ADDED_BY_DQN:
                raise ValueError(
                    f"Under DQN, {name} needs the config's `hiddens`, which RLlib does not pass "
                    "on. Call `rlmodule_rnn.configure(config)` before building the algorithm."
                )
            return None
        known = [field.name for field in fields(cls)[1:]]
        if not isinstance(given, Mapping) or given.keys() - known:
            raise ValueError(f"`{Q_HEADS}` must be a dict with keys from {known}, not {given!r}.")
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"DQN needs a Discrete action space, not {action_space}. Use PPO.")
        has_hiddens = given.get("hiddens", cls.hiddens)
        width = [256, *model_config["fcnet_hiddens"]][-1] if has_hiddens else int(action_space.n)
        return cls(width, **given)

    def keywords(self) -> dict[str, Any]:
        """Those that the old stack passed to a `DQNTorchModel`."""
        names = {"hiddens": "q_hiddens", "noisy": "use_noisy", "layer_norm": "add_layer_norm"}
        return {names.get(key, key): value for key, value in vars(self).items() if key != "width"}

    def q_values(self, model: BaseModule, features: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """For rows of the model's own output. Also the further outputs that the loss needs."""
        is_own = has_own_heads(type(model))
        parts = model.get_q_value_distributions(features) if is_own else scores(model, features)
        if self.dueling:
            value = model.get_state_value(features) if is_own else model.value_module(features)
        if self.num_atoms == 1:
            return _dueling(model, value, parts[0]) if self.dueling else parts[0], {}
        q, atoms, support, logits, _ = parts
        if self.dueling:
            logits = value[:, None] + (support - support.mean(1, keepdim=True))
            q = (atoms * logits.softmax(-1)).sum(-1)
        return q, {QF_LOGITS: logits, ATOMS: atoms.expand(len(q), -1)}

    @contextmanager
    def explaining_width(self, name: str) -> Iterator[None]:
        """Models that mask their output fail on the width that they are asked for."""
        try:
            yield
        except RuntimeError as error:
            if not (
                self.hiddens and re.search(rf"(size|shape).*(?<!\d){self.width}(?!\d)", str(error))
            ):
                raise
            raise ValueError(
                f"Under DQN with `hiddens={self.hiddens}`, {name} is built with `num_outputs="
                f"{self.width}` and must return that many features for the Q heads, as on the "
                f"old stack. It failed: {error}. If it returns or masks Q values itself, set "
                "`training(hiddens=[], dueling=False)`."
            ) from error


def has_own_heads(cls: type) -> bool:
    """Whether it is a `DQNTorchModel`, whose constructor builds them."""
    return getattr(cls, "_builds_q_heads", False)


def add_heads(
    model: BaseModule,
    width: int,
    *,
    q_hiddens: Sequence[int] = (256,),
    dueling: bool = False,
    dueling_activation: str = "relu",
    num_atoms: int = 1,
    use_noisy: bool = False,
    v_min: float = -10.0,
    v_max: float = 10.0,
    sigma0: float = 0.5,
    add_layer_norm: bool = False,
) -> None:
    """They become the model's own layers, under the names that old checkpoints have."""

    def layer(inputs: int, outputs: int, activation: str | None) -> nn.Module:
        if use_noisy:
            return NoisyLayer(inputs, outputs, sigma0, activation)
        return SlimFC(inputs, outputs, activation_fn=activation)

    def head(letter: str, outputs: int) -> nn.Sequential:
        layers, inputs = nn.Sequential(), width
        for i, size in enumerate(q_hiddens or ()):
            layers.add_module(f"dueling_{letter}_{i}", layer(inputs, size, dueling_activation))
            if add_layer_norm and not use_noisy:
                layers.add_module(f"LayerNorm_{letter}_{i}", nn.LayerNorm(size))
            inputs = size
        if q_hiddens or use_noisy:
            layers.add_module(letter, layer(inputs, outputs, None))
        return layers

    model.dueling, model.num_atoms, model.sigma0 = dueling, num_atoms, sigma0
    model.v_min, model.v_max = v_min, v_max
    model.advantage_module = head("A", int(model.action_space.n) * num_atoms)
    if dueling:
        model.value_module = head("V", num_atoms)


KEYWORDS = frozenset(add_heads.__kwdefaults__ or ())


def scores(model: BaseModule, features: Tensor) -> tuple[Tensor, ...]:
    """What the old `get_q_value_distributions` returned."""
    advantages = model.advantage_module(features)
    if model.num_atoms == 1:
        ones = torch.ones_like(advantages)[..., None]
        return advantages, ones, ones
    atoms = torch.linspace(model.v_min, model.v_max, model.num_atoms, device=advantages.device)
    logits = advantages.reshape(-1, int(model.action_space.n), model.num_atoms)
    probabilities = logits.softmax(-1)
    return (atoms * probabilities).sum(-1), atoms, logits, logits, probabilities


def _dueling(model: BaseModule, value: Tensor, advantages: Tensor) -> Tensor:
    """Centres on the legal actions. The old stack did that only for masks of -inf."""
    masked = advantages <= MASKED
    if advantages.requires_grad and (masked & advantages.isfinite()).any():
        warnings.warn(
            f"{type(model).__name__} masks with a finite number under `dueling=True`. The old "
            "stack averaged that number into every Q value, so it cannot have learned. The port "
            "leaves it out.",
            stacklevel=2,
        )
    legal = advantages.masked_fill(masked, 0.0)
    mean = legal.sum(1, keepdim=True) / (~masked).sum(1, keepdim=True).clamp(min=1)
    return torch.where(masked, advantages, value + (legal - mean))
