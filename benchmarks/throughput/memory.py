"""Peak memory, for which each contender needs a process of its own."""

import logging
import multiprocessing
import resource
import sys

import ray
import torch

from rlmodule_rnn import configure
from throughput.on_rllib import NewStack, our_spec, ppo, rllibs_spec

_ITERATIONS = 4


def _peak() -> float:
    """In MiB. On Linux `ru_maxrss` would start from that of the parent process."""
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _train(width: int, ours: bool) -> tuple[float, float]:
    logging.disable(logging.WARNING)
    ray.init(num_cpus=1, include_dashboard=False)
    torch.set_num_threads(1)
    contender = NewStack(configure(ppo(our_spec(width))) if ours else ppo(rllibs_spec(width)))
    built = _peak()
    for _ in range(_ITERATIONS):
        contender.iterate()
    peak = _peak()
    ray.shutdown()
    return peak, peak - built


def peak_memory(width: int, ours: bool) -> tuple[float, float]:
    """The process's peak resident size, and how much of that came with training."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_train, (width, ours))
