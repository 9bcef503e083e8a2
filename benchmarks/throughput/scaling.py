"""How the time of a step depends on the number of envs, the batch and the env runners."""

import statistics
import time
from collections.abc import Callable, Iterator

from rlmodule_rnn import configure
from throughput.on_rllib import our_spec, ppo
from throughput.work import BATCH, ENVS

#: The envs of each runner, the steps of an iteration, and the remote runners.
LOCAL = [(envs, size * BATCH, 0) for size in (1, 10) for envs in (ENVS, 128, 1024)]
REMOTE = [(ENVS, BATCH, 1), (ENVS, BATCH, 2)]


def _microseconds(envs: int, batch: int, runners: int, clock: Callable[[], float]) -> float:
    config = ppo(our_spec(64), runners=runners, envs=envs).training(train_batch_size=batch)
    algo, times = configure(config).build_algo(), []
    for _ in range(1 + max(2, 7 * BATCH // batch)):
        start = clock()
        steps = algo.train()["env_runners"]["num_env_steps_sampled"]
        times.append((clock() - start) / steps * 1e6)
    algo.stop()
    return statistics.median(times[1:])


def times_of_a_step() -> Iterator[tuple[int, int, int, float]]:
    """In CPU time, or with remote runners on the wall clock."""
    for case in LOCAL + REMOTE:
        yield *case, _microseconds(*case, time.perf_counter if case[2] else time.process_time)
