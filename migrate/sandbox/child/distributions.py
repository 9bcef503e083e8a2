"""What both stacks ask of a custom action distribution, with its random draws held fixed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
import tree

from migrate.sandbox.child.tensors import seed_everything, to_numpy


@contextlib.contextmanager
def fixed_draws() -> Iterator[None]:
    """An autoregressive entropy draws actions, and seeds differ between versions of torch."""

    def second_best(self: Any, *args: object) -> torch.Tensor:
        ranked = self.probs.topk(min(2, self.probs.shape[-1]))
        return torch.where(ranked[0][..., -1] > 0, ranked[1][..., -1], ranked[1][..., 0])

    def above_the_mean(self: Any, *args: object) -> torch.Tensor:
        return self.mean + self.stddev / 2

    with contextlib.ExitStack() as stack:
        patch = mock.patch.multiple
        stack.enter_context(patch(torch.distributions.Categorical, sample=second_best))
        for cls in (torch.distributions.Normal, torch.distributions.Beta):
            stack.enter_context(patch(cls, rsample=above_the_mean))
        stack.enter_context(patch(torch.distributions.Normal, sample=above_the_mean))
        yield


def measures(
    make: Callable[[torch.Tensor], Any], logits: torch.Tensor, action: object
) -> dict[str, Callable[[], np.ndarray]]:
    """By the name in the report. `make` gives a distribution of either stack for some inputs."""

    def greedy(one: Any) -> Any:
        is_new = hasattr(one, "to_deterministic")
        return one.to_deterministic().sample() if is_new else one.deterministic_sample()

    def measure(ask: Callable[[Any], Any]) -> Callable[[], np.ndarray]:
        def run() -> np.ndarray:
            seed_everything(0)
            with fixed_draws(), torch.no_grad():
                parts = tree.flatten(ask(make(logits.clone())))
            return np.concatenate([to_numpy(x).ravel() for x in parts]).astype(float)

        return run

    return {
        "log-probabilities": measure(lambda one: one.logp(action)),
        "entropy": measure(lambda one: one.entropy()),
        "KL": measure(lambda one: one.kl(make(logits / 2))),
        "greedy actions": measure(greedy),
        "sampled actions": measure(lambda one: one.sample()),
    }
