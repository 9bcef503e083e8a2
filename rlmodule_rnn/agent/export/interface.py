"""A step as a function of flat, named tensors, and made-up inputs for it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import tree
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._util.spaces import KeyPath, leaf_spaces, leaves_by_path
from rlmodule_rnn.agent.step import PolicyStep

_MASK = re.compile(r"mask|avail_?act|legal|valid", re.IGNORECASE)


def _dotted(name: str, paths: Iterable[KeyPath]) -> list[str]:
    return [".".join(map(str, (name, *path))) for path in paths]


class FlatStep(nn.Module):
    """Observation, reward and state in; greedy action, logits and state out."""

    def __init__(self, step: PolicyStep) -> None:
        super().__init__()
        self.step, self.module = step, step.module
        self.memory = step.initial_memory(1)
        paths = [path[path[0] == "state" :] for path, _ in tree.flatten_with_path(self.memory)]
        self.obs_names = _dotted("obs", leaves_by_path(step.scaling.space))
        self.action_names = _dotted("action", leaves_by_path(step.action_space))
        self.state_names = _dotted("state_in", paths)
        rewards = ["reward"] if step.history.rewards else []
        self.input_names = [*self.obs_names, *rewards, *self.state_names]
        self.output_names = [*self.action_names, "logits", *_dotted("state_out", paths)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        step, count = self.step, len(self.obs_names)
        # Copies, because the module may edit them and ONNX cannot name one tensor twice.
        obs, rest = [x.clone() for x in inputs[:count]], [x.clone() for x in inputs[count:]]
        reward = rest.pop(0) if step.history.rewards else None
        actions, logits, memory = step.decide(obs, reward, tree.unflatten_as(self.memory, rest))
        if logits is None:
            raise ValueError("it returns actions, but no `action_dist_inputs`")
        memory = step.remember(actions, memory)
        state = [
            new.to(old.dtype).clone() for new, old in zip(tree.flatten(memory), rest, strict=True)
        ]
        return *self.env_actions(actions), logits.reshape(-1, int(logits.shape[-1])).clone(), *state

    def env_actions(self, actions: list[Tensor]) -> list[Tensor]:
        pairs = zip(self.step.action_leaves, self.step.for_env(actions), strict=True)
        return [x.to(torch.from_numpy(np.zeros(0, leaf.dtype)).dtype) for leaf, x in pairs]

    def episode(self, rows: int, steps: int, examples: list[np.ndarray] | None) -> Iterator[Any]:
        """The inputs and torch's outputs at each step."""
        random = np.random.default_rng(rows)
        state = tree.flatten(self.step.initial_memory(rows))
        for t in range(steps):
            if examples:
                picked = random.integers(len(examples[0]), size=rows)
                arrays = [leaf[picked] for leaf in examples]
            else:
                pairs = zip(self.obs_names, leaf_spaces(self.step.scaling.space), strict=True)
                arrays = [self._made_up(name, leaf, rows, random) for name, leaf in pairs]
            if self.step.history.rewards:
                arrays.append(random.normal(size=rows).astype(np.float32))
            inputs = (*map(torch.from_numpy, arrays), *state)
            try:
                with torch.no_grad():
                    outputs = self(*inputs)
            except IndexError:
                if t < 2:
                    raise
                return  # The model allows no longer episodes.
            yield inputs, outputs
            state = outputs[len(self.action_names) + 1 :]

    def _made_up(self, name: str, leaf: Any, rows: int, random: np.random.Generator) -> np.ndarray:
        shape = (rows, *leaf.shape)
        key = (self.module.model_config or {}).get("mask_key")
        is_mask = _MASK.search(name) or name.split(".")[1:2] == [key]
        if is_mask and leaf.shape and leaf.contains(np.ones(leaf.shape, leaf.dtype)):
            mask = np.ones(shape, leaf.dtype).reshape(rows, -1)
            if mask.shape[1] > 1:
                mask[np.arange(rows), random.integers(mask.shape[1], size=rows)] = 0
            return mask.reshape(shape)
        if isinstance(leaf, spaces.Box):
            low, high = leaf.low.astype(np.float64), leaf.high.astype(np.float64)
            centre, reach = np.clip(0, low, high), 255 if leaf.dtype == np.uint8 else 3
            bounds = np.maximum(low, centre - reach), np.minimum(high, centre + reach)
            values = random.uniform(*bounds, shape)
            return (values if leaf.low.dtype.kind == "f" else values.round()).astype(leaf.dtype)
        sizes = 2 if isinstance(leaf, spaces.MultiBinary) else getattr(leaf, "nvec", None)
        drawn = random.integers(leaf.n if sizes is None else sizes, size=shape)
        return (drawn + getattr(leaf, "start", 0)).astype(leaf.dtype)
