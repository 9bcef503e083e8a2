"""A model under examination, behind one interface for both stacks."""

from __future__ import annotations

import inspect
import math
import os
import re
import sysconfig
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn

from migrate.codes import Finding
from migrate.sandbox.child.errors import OURS
from migrate.sandbox.child.random_env import MASK_NAME
from migrate.sandbox.child.tensors import copy_batch
from rlmodule_rnn._util.spaces import children, leaf_spaces
from rlmodule_rnn.layers.masks import choice_sizes

#: One step's inputs, each with a batch axis of one.
StepInputs = dict[str, Any]
Place = tuple[Path, int]

LENGTHS = [48, 12]
_NOT_THE_USERS = (
    *(sysconfig.get_paths()[name] for name in ("purelib", "stdlib")),
    # They may be installed elsewhere, as with `pip install --user`.
    *(os.path.dirname(package.__file__ or "<") + os.sep for package in (torch, ray)),
    "<",
)


@dataclass(frozen=True)
class Prediction:
    logits: Tensor  #: `[B, T, N]`
    values: Tensor | None  #: `[B, T]`
    #: In whatever shapes the model returned it.
    state: list[Tensor]


def _is_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS + OURS)


def place_of_error(error: BaseException) -> Place | None:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if _is_users(f.filename)]
    return (Path(frames[-1].filename), frames[-1].lineno or 1) if frames else None


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}".rstrip(": ")


def shaped_like(new: list[Tensor], old: list[Tensor]) -> list[Tensor]:
    return [x.reshape(other.shape) for x, other in zip(new, old, strict=True)]


class Harness:
    model: Any
    observation_space: Space
    action_space: Space
    #: The steps of a few episodes, one after the other.
    steps: list[StepInputs]
    #: With a batch axis of one.
    initial_state: list[Tensor]

    def call(
        self, rows: list[list[StepInputs]], state: list[Tensor], trained: Tensor | None = None
    ) -> Prediction:
        """The pass that training makes over rows of equal length, in the model's present mode."""
        raise NotImplementedError

    def mask_in(self, inputs: StepInputs, key: str) -> Tensor:
        """A view of the mask, through which it can be changed."""
        raise NotImplementedError

    def log_probabilities(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """That of the first action, and the entropy, as this stack's loss computes them."""
        raise NotImplementedError

    def findings_of_its_kind(self) -> Iterator[Finding]:
        raise NotImplementedError

    def first_state(self, rows: int) -> list[Tensor]:
        return [x.expand(rows, *x.shape[1:]).clone() for x in self.initial_state]

    def rows(self, count: int, length: int) -> list[list[StepInputs]]:
        return [
            [self.steps[(i * length + t) % len(self.steps)] for t in range(length)]
            for i in range(count)
        ]

    def step_through(self, row: list[StepInputs], state: list[Tensor]) -> Iterator[Prediction]:
        """Each new state has the shapes of the old one."""
        for inputs in row:
            outputs = self.call([[inputs]], state)
            state = shaped_like(outputs.state, state)
            yield replace(outputs, state=state)

    def roll_out(self, row: list[StepInputs], state: list[Tensor]) -> Prediction:
        """One row, one step at a time."""
        steps = list(self.step_through(row, state))
        values = [step.values for step in steps if step.values is not None]
        logits = torch.cat([step.logits for step in steps], dim=1)
        return Prediction(logits, torch.cat(values, dim=1) if values else None, steps[-1].state)

    @property
    def is_discrete(self) -> bool:
        return not any(isinstance(leaf, Box) for leaf in leaf_spaces(self.action_space))

    @property
    def is_for_dqn(self) -> bool:
        """Then its logits are Q values, and it has no others."""
        return getattr(self.model, "learns_q_values", False)

    def recurrent_layers(self) -> dict[str, nn.Module]:
        layers = self.model.named_modules()
        return {name: one for name, one in layers if isinstance(one, (nn.RNNBase, nn.RNNCellBase))}

    def call_afresh(self, count: int) -> Prediction:
        """On that many single steps, each from the initial state."""
        return self.call(self.rows(count, 1), self.first_state(count))

    def mask_key(self) -> str | None:
        """The observation's entry that is a mask with one flag for each logit, if any."""
        sizes = choice_sizes(self.action_space)
        if not self.is_discrete:
            return None
        for key, space in children(self.observation_space, sort=False):
            if MASK_NAME.search(str(key)) and space.shape and math.prod(space.shape) == sum(sizes):
                flags = torch.cat([self.mask_in(step, key).flatten() for step in self.steps])
                if ((flags == 0) | (flags == 1)).all():
                    return key
        return None

    def with_mask(self, inputs: StepInputs, key: str, mask: Tensor) -> StepInputs:
        changed = copy_batch(inputs)
        view = self.mask_in(changed, key)
        view.copy_(mask.reshape(view.shape))
        return changed

    def _source_lines(self) -> Iterator[tuple[Path, int, str]]:
        """Of the model's classes, and then of the user's layers in it."""
        classes = [*type(self.model).__mro__, *(type(layer) for layer in self.model.modules())]
        for cls in dict.fromkeys(classes):
            try:
                file, (lines, first) = inspect.getsourcefile(cls), inspect.getsourcelines(cls)
            except (OSError, TypeError):
                continue
            if file and _is_users(file):
                yield from ((Path(file), first + i, line) for i, line in enumerate(lines))

    def place(self, *patterns: str) -> Place:
        """The first line of the user's code that matches the first pattern that any line does."""
        lines = list(self._source_lines())
        for pattern in (*patterns, r"def (_forward|forward_rnn|forward)\b", r"class "):
            for path, number, text in lines:
                if re.search(pattern, text.partition("#")[0]):
                    return path, number
        return Path(inspect.getfile(type(self.model))), 1

    def finding(
        self, code: str, evidence: str, *patterns: str, error: BaseException | None = None
    ) -> Finding:
        place = (error and place_of_error(error)) or self.place(*patterns)
        return Finding(*place, code, f"{type(self.model).__name__}: {evidence}")
