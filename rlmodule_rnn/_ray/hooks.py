"""Where the fast path enters RLlib's env runners, connectors and learners.

It stands in for code that RLlib may change in any release, so it runs on the releases against
which tests/rlmodule_rnn/fast/ have held it, and on a later one only after a self-check.
"""

from __future__ import annotations

import dataclasses
import math
import pydoc
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

import ray
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.utils.minibatch_utils import MiniBatchCyclicIterator

from rlmodule_rnn import _ray

#: The first and the last.
FAST_RELEASES = (2, 56), (2, 61)
#: The attribute of a config that names the later release on which the self-check has passed.
CHECKED_ON = "fast_path_checked_on_ray"
_OVERRIDDEN = {
    "env.single_agent_env_runner.SingleAgentEnvRunner": (
        "_sample _make_on_episode_callback _new_episode _increase_sampled_metrics"
    ),
    "env.multi_agent_env_runner.MultiAgentEnvRunner": (
        "_sample _make_on_episode_callback _increase_sampled_metrics"
    ),
    "env.env_runner.EnvRunner": "_try_env_step _reset_envs_and_episodes _log_env_steps",
    "core.learner.learner.Learner": (
        "_make_batch_if_necessary _create_iterator_if_necessary _log_steps_trained_metrics"
    ),
    "core.learner.torch.torch_learner.TorchLearner": "_compute_off_policyness",
}


def is_untested_release() -> bool:
    return FAST_RELEASES[1] < _ray.RELEASE


def misfit(config: AlgorithmConfig) -> str | None:
    """Why the fast path cannot run on this Ray, if so."""
    if FAST_RELEASES[0] > _ray.RELEASE:
        return "it needs Ray {}.{}, and this is {}".format(*FAST_RELEASES[0], ray.__version__)
    if is_untested_release() and getattr(config, CHECKED_ON, None) != ray.__version__:
        return f"`configure` has not run its self-check for this config on Ray {ray.__version__}"
    for path, methods in _OVERRIDDEN.items():
        owner = pydoc.locate(f"ray.rllib.{path}")
        for method in methods.split():
            if not hasattr(owner, method):
                return f"this Ray has no {path.rpartition('.')[2]}.{method}"
    return None


def chosen_learner(config: AlgorithmConfig) -> Any:
    """The learner class that was set, if any; the public property falls back on the default."""
    return config._learner_class


def device_of(numpy_to_tensor: ConnectorV2) -> Any:
    """Where that connector puts tensors, or None for the CPU."""
    device = numpy_to_tensor._device
    return None if device is None or str(device) == "cpu" else device


# Connectors tell each other, and the learner, what they did through these keys of `shared_data`.


def note_rows(shared_data: dict[str, Any], rows: object, has_time: bool) -> None:
    """`rows` lists episode IDs or, for each module, pairs of an episode ID and an agent."""
    shared_data["memorized_map_structure"] = rows
    if has_time:
        shared_data["_added_single_ts_time_rank"] = True


def noted_rows(shared_data: dict[str, Any]) -> tuple[Any, bool]:
    has_time = shared_data.get("_added_single_ts_time_rank", False)
    return shared_data.get("memorized_map_structure"), has_time


def note_loss_mask(shared_data: dict[str, Any]) -> None:
    shared_data["_added_loss_mask_for_valid_episode_ts"] = True


def note_padding(shared_data: dict[str, Any], module_id: str | None) -> None:
    shared_data[f"_zero_padded_for_mid={module_id}"] = True


def _alias(name: str) -> Any:
    return property(attrgetter(name), lambda self, value: setattr(self, name, value))


class _Sums:
    """In place of a metrics logger. It adds up the counts, and passes other values on."""

    def __init__(self, metrics: Any) -> None:
        self.metrics, self.totals = metrics, Counter[Any]()
        self.options: dict[Any, dict[str, Any]] = {}

    def log_value(self, key: object, value: int, **options: object) -> None:
        if options.get("reduce") not in ("sum", "lifetime_sum"):
            return self.metrics.log_value(key, value, **options)
        self.totals[key] += value
        self.options[key] = options


class _WithMetrics:
    """An object with another metrics logger, for one of its methods."""

    def __init__(self, owner: object, metrics: _Sums) -> None:
        self._owner, self.metrics = owner, metrics

    def __getattr__(self, name: str) -> Any:
        return getattr(self._owner, name)


@contextmanager
def _summing(owner: Any, method: str) -> Iterator[None]:
    """The counts that `method` logs reach the logger once, at the end."""
    sums = _Sums(owner.metrics)
    setattr(owner, method, partial(getattr(type(owner), method), _WithMetrics(owner, sums)))
    try:
        yield
    finally:
        delattr(owner, method)
        for key, total in sums.totals.items():
            owner.metrics.log_value(key, total, **sums.options[key])


class RunnerHooks:
    """Goes before an env runner among the bases, to open up its sampling loop.

    The class in between defines `around_sampling`, `before_env_step` and `episode_ended`.
    """

    #: Callbacks are not called for these.
    unheard_events: frozenset[str] = frozenset()
    #: Whether `episode_ended` is called.
    watches_endings = False

    env_to_module, module_to_env = _alias("_env_to_module"), _alias("_module_to_env")
    episodes, next_inputs = _alias("_ongoing_episodes"), _alias("_cached_to_module")
    callback_objects, weights_version = _alias("_callbacks"), _alias("_weights_seq_no")
    step_envs, begin_episode = _alias("_try_env_step"), _alias("_new_episode")
    call_back = _alias("_make_on_episode_callback")

    def reset_if_needed(self: Any, explore: bool, force: bool) -> None:
        if force or self._needs_initial_reset:
            self._reset_envs_and_episodes(explore)

    def count_sample(self: Any, steps: int, ended: list[Any], running: list[Any]) -> None:
        self._done_episodes_for_metrics.extend(ended)
        for episode in running:
            self._ongoing_episodes_for_metrics[episode.id_].append(episode)
        self._log_env_steps(metric=self._metrics_num_env_steps_sampled, num_steps=steps)
        self._increase_sampled_metrics(steps, len(ended))

    def _sample(self: Any, *args: object, **kwargs: object) -> Any:
        return self.around_sampling(partial(_ray.stock(super())._sample, *args, **kwargs), kwargs)

    @contextmanager
    def counting_at_the_end(self: Any) -> Iterator[None]:
        """Sums what goes to Ray's Prometheus counters, each call of which is slow."""
        sums: Counter[Any] = Counter()

        def add(metric: object, num_steps: int) -> None:
            sums[metric] += num_steps

        self._log_env_steps = add
        try:
            yield
        finally:
            del self._log_env_steps
            for metric, steps in sums.items():
                self._log_env_steps(metric=metric, num_steps=steps)

    def summing_agent_steps(self) -> AbstractContextManager[None]:
        """With many agents RLlib logs ten counts at every step, which takes a fifth of its time."""
        return _summing(self, "_increase_sampled_metrics")

    def _try_env_step(self: Any, *args: object, **kwargs: object) -> Any:
        self.before_env_step()
        return _ray.stock(super())._try_env_step(*args, **kwargs)

    def _make_on_episode_callback(self: Any, which: str, *args: Any, **kwargs: object) -> None:
        if which not in self.unheard_events:
            _ray.stock(super())._make_on_episode_callback(which, *args, **kwargs)
        if which == "on_episode_end" and self.watches_endings:
            index, episodes = args
            self.episode_ended(episodes[index])


@dataclasses.dataclass(frozen=True)
class MinibatchPlan:
    """How RLlib, with its learners agreed, is about to cut a batch."""

    batch: Any
    count: int
    shuffle: bool
    #: For each module, the rows of the batch and those of a minibatch.
    rows_and_step: dict[Any, tuple[int, int]]


def _plan_of(cutter: MiniBatchCyclicIterator) -> MinibatchPlan | None:
    """None for a batch that RLlib cannot cut either."""
    sizes = {}
    for name, own in cutter._batch.policy_batches.items():
        rows, step = len(own), cutter._minibatch_size
        if rows and own._slice_seq_lens_in_B:
            rows = len(own[Columns.SEQ_LENS])
            step = int(rows * (step / len(own)))
        if not (rows and step):
            return None
        sizes[name] = rows, step
    # Before 2.61, a single learner counts epochs as it goes.
    count = cutter._num_total_minibatches or max(
        math.ceil(cutter._num_epochs * rows / step) for rows, step in sizes.values()
    )
    return MinibatchPlan(cutter._batch, count, cutter._shuffle_batch_per_epoch, sizes)


class LearnerHooks:
    """Goes before a learner among the bases, to open up its update."""

    is_fast = False
    #: False during a gradient step whose metrics the next one would overwrite.
    is_reported = True
    _learner_connector: Any

    def pipeline_to_run(self, pipeline: ConnectorPipelineV2) -> Any:
        raise NotImplementedError

    def minibatches_to_run(self, plan: MinibatchPlan) -> Iterable[Any] | None:
        """None leaves them to RLlib."""
        return None

    def summing_trained_steps(self) -> AbstractContextManager[None]:
        return _summing(self, "_log_steps_trained_metrics")

    def _make_batch_if_necessary(
        self, training_data: TrainingData, *args: object, **kwargs: object
    ) -> Any:
        stock = _ray.stock(super())
        # IMPALA's learner thread comes here too, but with a batch.
        if not (self.is_fast and training_data.episodes and self._learner_connector):
            return stock._make_batch_if_necessary(training_data, *args, **kwargs)
        pipeline = self._learner_connector
        self._learner_connector = self.pipeline_to_run(pipeline)
        try:
            return stock._make_batch_if_necessary(training_data, *args, **kwargs)
        finally:
            self._learner_connector = pipeline

    def _create_iterator_if_necessary(self, *args: object, **kwargs: object) -> Any:
        cutter = _ray.stock(super())._create_iterator_if_necessary(*args, **kwargs)
        if not self.is_fast or type(cutter).__name__ != "MiniBatchCyclicIterator":
            return cutter
        plan = _plan_of(cutter)
        return (plan and self.minibatches_to_run(plan)) or cutter

    def _compute_off_policyness(self, *args: object, **kwargs: object) -> None:
        if self.is_reported:
            _ray.stock(super())._compute_off_policyness(*args, **kwargs)
