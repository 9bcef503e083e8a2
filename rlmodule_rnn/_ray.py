"""Every private or version-dependent use of Ray, each with its reason."""

from __future__ import annotations

import dataclasses
import pydoc
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import ray
import tree
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleConfig, RLModuleSpec
from ray.rllib.env.env_context import EnvContext
from ray.tune.registry import ENV_CREATOR, _global_registry
from ray.tune.search.sample import Domain

ConnectorFactory = Callable[..., Any]

#: `evaluation_config` sets attributes by their private names.
ENV_TO_MODULE_KEY = "_env_to_module_connector"


def reraise_setup_error(args: tuple[Any, ...]) -> None:
    """Raise the AttributeError that `RLModuleSpec.build` is about to hide.

    `build` answers any AttributeError by calling the constructor again with an
    `RLModuleConfig`, which only ever reports that this signature is deprecated.
    """
    error = sys.exc_info()[1]
    if args and isinstance(args[0], RLModuleConfig) and isinstance(error, AttributeError):
        raise error


def search_choices(value: Any) -> list[Any] | None:
    """The listed values if `value` is one of Tune's search spaces, which share no interface."""
    if isinstance(value, dict):
        return value.get("grid_search")
    return getattr(value, "categories", []) if isinstance(value, Domain) else None


def module_specs(config: Any) -> list[RLModuleSpec]:
    """The spec objects that the user set; the public property returns merged copies."""
    specs: list[RLModuleSpec] = []
    for spec in search_choices(config._rl_module_spec) or [config._rl_module_spec]:
        if isinstance(spec, MultiRLModuleSpec):
            spec = spec.rl_module_specs
        specs += spec.values() if isinstance(spec, dict) else filter(None, [spec])
    return specs


def connector_factories(config: Any) -> tuple[ConnectorFactory | None, ConnectorFactory | None]:
    """The user's env-to-module and learner connector factories, which have no getter."""
    return config._env_to_module_connector, config._learner_connector


def align_states(connectors: list[ConnectorV2]) -> None:
    """Give a token state to each stateless connector that comes before one with state.

    A pipeline has its n-th connector merge the n-th state that is not empty. So a stateless one
    in front of a filter would merge the runners' statistics into nothing, at every iteration.
    """

    def token(*args: Any, **kwargs: Any) -> dict[str, Any]:
        return {"stateless": True}

    stateless = [type(c).get_state is ConnectorV2.get_state for c in connectors]
    count = max((i for i, is_stateless in enumerate(stateless) if not is_stateless), default=0)
    for connector, is_stateless in zip(connectors[:count], stateless, strict=False):
        if is_stateless:
            connector.get_state = connector.merge_states = token
    names = [type(connector).__name__ for connector in connectors[:count]]
    if repeated := [name for name in names if names.count(name) > 1]:
        warnings.warn(
            f"Two connectors are called {repeated[0]}, so RLlib cannot merge the state of "
            f"{type(connectors[count]).__name__} across env runners. Make one of them a subclass.",
            stacklevel=2,
        )


def is_atari(config: Any) -> bool:
    """The public property makes the env to find out, which is slow or fails for other envs."""
    is_worth_asking = "ale_py" in sys.modules or "ale_py" in str(config.env)
    return bool(config.is_atari if is_worth_asking else config._is_atari)


def explicit_model_config(config: Any) -> dict[str, Any]:
    """What the user passed as `model_config`; the public property mixes defaults in."""
    given = config._model_config
    return given if isinstance(given, dict) else dataclasses.asdict(given)


def set_lookback(episode: Any, key: str, value: Any) -> None:
    """Make `value` the output just before the episode's chunk; no public setter can add one."""
    buffer = episode.extra_model_outputs[key]
    if buffer.finalized:
        buffer.data = tree.map_structure(
            lambda x, column: np.concatenate([[x], column[buffer.lookback :]]), value, buffer.data
        )
    else:
        buffer.data = [value, *buffer.data[buffer.lookback :]]
    buffer.lookback = 1


def make_env(config: Any) -> Any:
    """The config's env, or None if only an env runner can make it. The registry has no getter."""
    creator = config.env
    if isinstance(creator, str):
        is_known = _global_registry.contains(ENV_CREATOR, creator)
        creator = _global_registry.get(ENV_CREATOR, creator) if is_known else None
    return creator(EnvContext(config.env_config, worker_index=0)) if creator else None


# The fast path. It stands in for code that RLlib may change in any release, so it runs only on
# releases against which tests/test_fast_*.py have held it.

_FAST_RELEASES = ("2.61",)
_OVERRIDDEN = {
    "env.single_agent_env_runner.SingleAgentEnvRunner": (
        "_sample _make_on_episode_callback _new_episode _increase_sampled_metrics"
    ),
    "env.multi_agent_env_runner.MultiAgentEnvRunner": "_sample _make_on_episode_callback",
    "env.env_runner.EnvRunner": "_try_env_step _reset_envs_and_episodes _log_env_steps",
    "core.learner.learner.Learner": "_make_batch_if_necessary _create_iterator_if_necessary",
    "core.learner.torch.torch_learner.TorchLearner": "_compute_off_policyness",
    "utils.minibatch_utils.MiniBatchCyclicIterator": "_len_and_step",
}


def misfit() -> str | None:
    """Why the fast path cannot run on this Ray, if so."""
    if ".".join(ray.__version__.split(".")[:2]) not in _FAST_RELEASES:
        return f"it is checked on Ray {', '.join(_FAST_RELEASES)}, and this is {ray.__version__}"
    for path, methods in _OVERRIDDEN.items():
        owner = pydoc.locate(f"ray.rllib.{path}")
        for method in methods.split():
            if not hasattr(owner, method):
                return f"this Ray has no {path.rpartition('.')[2]}.{method}"
    return None


def chosen_learner(config: Any) -> Any:
    """The learner class that was set, if any; the public property falls back on the default."""
    return config._learner_class


def device_of(numpy_to_tensor: Any) -> Any:
    """Where that connector puts tensors, or None for the CPU."""
    device = numpy_to_tensor._device
    return None if device is None or str(device) == "cpu" else device


# Connectors tell each other, and the learner, what they did through these keys of `shared_data`.


def note_rows(shared_data: dict[str, Any], rows: Any, has_time: bool) -> None:
    """`rows` lists episode IDs or, for each module, pairs of an episode ID and an agent."""
    shared_data["memorized_map_structure"] = rows
    if has_time:
        shared_data["_added_single_ts_time_rank"] = True


def noted_rows(shared_data: dict[str, Any]) -> tuple[Any, bool]:
    has_time = shared_data.get("_added_single_ts_time_rank", False)
    return shared_data.get("memorized_map_structure"), has_time


def note_loss_mask(shared_data: dict[str, Any]) -> None:
    shared_data["_added_loss_mask_for_valid_episode_ts"] = True


def note_padding(shared_data: dict[str, Any], module_id: Any) -> None:
    shared_data[f"_zero_padded_for_mid={module_id}"] = True


# An episode's getters and setters take several times as long as the work that they do.


def contents(buffer: Any) -> tuple[Any, int]:
    """A list of items or a nest of arrays, and the index in it of the chunk's first step."""
    return buffer.data, buffer.lookback


def latest(buffer: Any) -> Any:
    """The last item of a running episode's buffer."""
    return buffer.data[-1]


def finalize_buffers(episode: Any, stack: Callable[[list[Any]], Any]) -> None:
    buffers = episode.observations, episode.actions, episode.rewards
    for buffer in (*buffers, *episode.extra_model_outputs.values()):
        if not buffer.finalized:
            buffer.data, buffer.finalized = stack(buffer.data), True


def repeat_last_step(episode: Any, repeat_last_row: Callable[[Any], Any]) -> None:
    """Append the last step again, without its reward."""
    episode.t += 1
    episode.rewards.append(0.0)
    buffers = episode.observations, episode.infos, episode.actions
    for buffer in (*buffers, *episode.extra_model_outputs.values()):
        if buffer.finalized:
            buffer.data = repeat_last_row(buffer.data)
        else:
            buffer.data.append(buffer.data[-1])


def extend_buffers(
    episode: Any, columns: Sequence[Any], outputs: dict[str, Any], extended: Callable[..., Any]
) -> None:
    """Set each buffer to `extended(its items, its column)`: observations, actions, rewards."""
    pairs = list(
        zip((episode.observations, episode.actions, episode.rewards), columns, strict=True)
    )
    for name, column in outputs.items():
        pairs.append((episode.extra_model_outputs.setdefault(name, type(episode.infos)()), column))
    for buffer, column in pairs:
        buffer.data = extended(buffer.data, column)
        buffer.finalized = not isinstance(buffer.data, list)


def set_times(episode: Any, first: float, last: float, is_new: bool) -> None:
    """What the episode's reported duration is taken from."""
    if is_new or episode._start_time is None:
        episode._start_time = first
    episode._last_step_time = last


def _alias(name: str) -> Any:
    return property(attrgetter(name), lambda self, value: setattr(self, name, value))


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

    def reset_if_needed(self: Any, explore: bool, force: bool) -> None:
        if force or self._needs_initial_reset:
            self._reset_envs_and_episodes(explore)

    def count_sample(self: Any, steps: int, ended: list[Any], running: list[Any]) -> None:
        self._done_episodes_for_metrics.extend(ended)
        for episode in running:
            self._ongoing_episodes_for_metrics[episode.id_].append(episode)
        self._log_env_steps(metric=self._metrics_num_env_steps_sampled, num_steps=steps)
        self._increase_sampled_metrics(steps, len(ended))

    def _sample(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.around_sampling(partial(_stock(super())._sample, *args, **kwargs), kwargs)

    def _try_env_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.before_env_step()
        return _stock(super())._try_env_step(*args, **kwargs)

    def _make_on_episode_callback(self: Any, which: str, *args: Any, **kwargs: Any) -> None:
        if which not in self.unheard_events:
            _stock(super())._make_on_episode_callback(which, *args, **kwargs)
        if which == "on_episode_end" and self.watches_endings:
            index, episodes = args
            self.episode_ended(episodes[index])


def _stock(parent: Any) -> Any:
    """`super()` in a mixin, whose parent a type checker cannot know."""
    return parent


@dataclasses.dataclass(frozen=True)
class MinibatchPlan:
    """How RLlib, with its learners agreed, is about to cut a batch."""

    batch: Any
    count: int
    shuffle: bool
    #: For each module, the rows of the batch and those of a minibatch.
    rows_and_step: dict[Any, tuple[int, int]]


class LearnerHooks:
    """Goes before a learner among the bases, to open up its update."""

    is_fast = False
    #: False during a gradient step whose metrics the next one would overwrite.
    is_reported = True
    _learner_connector: Any

    def pipeline_to_run(self, pipeline: Any) -> Any:
        raise NotImplementedError

    def minibatches_to_run(self, plan: MinibatchPlan) -> Iterable[Any] | None:
        """None leaves them to RLlib."""
        return None

    def _make_batch_if_necessary(self, training_data: Any, *args: Any, **kwargs: Any) -> Any:
        stock = _stock(super())
        # IMPALA's learner thread comes here too, but with a batch.
        if not (self.is_fast and training_data.episodes and self._learner_connector):
            return stock._make_batch_if_necessary(training_data, *args, **kwargs)
        pipeline = self._learner_connector
        self._learner_connector = self.pipeline_to_run(pipeline)
        try:
            return stock._make_batch_if_necessary(training_data, *args, **kwargs)
        finally:
            self._learner_connector = pipeline

    def _create_iterator_if_necessary(self, *args: Any, **kwargs: Any) -> Any:
        cutter = _stock(super())._create_iterator_if_necessary(*args, **kwargs)
        if not self.is_fast or type(cutter).__name__ != "MiniBatchCyclicIterator":
            return cutter
        sizes = {
            name: cutter._len_and_step(own, cutter._minibatch_size)
            for name, own in cutter._batch.policy_batches.items()
        }
        count, shuffle = cutter._num_total_minibatches, cutter._shuffle_batch_per_epoch
        return (
            self.minibatches_to_run(MinibatchPlan(cutter._batch, count, shuffle, sizes)) or cutter
        )

    def _compute_off_policyness(self, *args: Any, **kwargs: Any) -> None:
        if self.is_reported:
            _stock(super())._compute_off_policyness(*args, **kwargs)


def saved_connector_factories(config: Mapping[str, Any]) -> tuple[Any, Any]:
    """The env-to-module and module-to-env factories, which a config saves under private names."""
    return config.get("_env_to_module_connector"), config.get("_module_to_env_connector")


def freeze_statistics(connector: Any) -> None:
    """RLlib's filter takes `update_stats` only in its constructor."""
    if isinstance(connector, MeanStdFilter):
        connector._update_stats = False


def advance_schedules(learner: Any, env_steps: int) -> None:
    """A learner moves its schedules only after an update, so the first would use their start."""
    for optimizer, schedule in learner._optimizer_lr_schedules.items():
        if schedule is not None:
            learner._set_optimizer_lr(optimizer, lr=schedule.update(timestep=env_steps))
    if (entropy := getattr(learner, "entropy_coeff_schedulers_per_module", None)) is not None:
        for module_id, _ in learner.module.items():
            entropy[module_id].update(timestep=env_steps)
