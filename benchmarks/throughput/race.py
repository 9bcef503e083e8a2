"""Lets contenders take turns, after checking that they do the same work."""

import functools
import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from throughput.work import ENVS, BlindCartPole


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


class Contender:
    #: What one `iterate` counts as, in env steps or calls.
    amount: int
    parameters: int
    #: How many envs step together.
    envs_at_once = ENVS
    #: The steps, without padding, that have gone into a loss.
    trained = 0

    def iterate(self) -> object:
        raise NotImplementedError

    def stop(self) -> None:
        pass

    def cpu_seconds(self) -> float:
        return time.process_time()

    def env_steps(self) -> int:
        return BlindCartPole.steps_taken

    def count_trained(self, owner: object, method: str, count: Callable[..., int]) -> None:
        inner = getattr(owner, method)

        @functools.wraps(inner)
        def counted(*args: object, **kwargs: object) -> object:
            self.trained += int(count(*args, **kwargs))
            return inner(*args, **kwargs)

        setattr(owner, method, counted)


@dataclass(frozen=True)
class Work:
    parameters: int
    gradient_steps: int
    env_steps: int
    trained: int

    def equals(self, other: "Work", envs: int) -> bool:
        """Envs step together and minibatches hold whole sequences, so steps differ a little."""
        return (
            (self.parameters, self.gradient_steps) == (other.parameters, other.gradient_steps)
            and abs(self.env_steps - other.env_steps) <= max(0.01 * other.env_steps, envs)
            and abs(self.trained - other.trained) <= 0.05 * other.trained
        )


@dataclass(frozen=True)
class Result:
    work: Work
    per_cpu_second: float
    #: Against the first contender, round by round.
    ratios: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


def audit(contender: Contender) -> Work:
    """Counts the work of one iteration from outside."""
    steps: list[None] = []
    env_steps, trained = contender.env_steps(), contender.trained
    with register_optimizer_step_post_hook(lambda *_: steps.append(None)):
        contender.iterate()
    env_steps, trained = contender.env_steps() - env_steps, contender.trained - trained
    return Work(contender.parameters, len(steps), env_steps, trained)


def race(contenders: dict[str, Contender], rounds: int) -> dict[str, Result]:
    names, work = list(contenders), {}
    for name, contender in contenders.items():
        contender.iterate()
        if torch.get_num_threads() != 1:
            raise SystemExit(f"{name} has changed the number of threads.")
        work[name] = audit(contender)
        if not work[name].equals(work[names[0]], contender.envs_at_once):
            raise SystemExit(f"{name} does {work[name]}, but {names[0]} does {work[names[0]]}.")
    gc.collect()
    gc.freeze()  # Or a full collection would charge one contender for the heaps of all.
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            start = contenders[name].cpu_seconds()
            contenders[name].iterate()
            seconds[name].append(contenders[name].cpu_seconds() - start)
    gc.unfreeze()
    for contender in contenders.values():
        contender.stop()
    return {
        name: Result(
            work[name],
            contenders[name].amount / statistics.median(own),
            [theirs / ours for theirs, ours in zip(seconds[names[0]], own, strict=True)],
        )
        for name, own in seconds.items()
    }
