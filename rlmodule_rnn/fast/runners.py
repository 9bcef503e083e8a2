"""RLlib's env runners, with less work around each step.

Algorithm checkpoints name these classes by their module path.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils.typing import EpisodeType

from rlmodule_rnn._ray import buffers, cuts, hooks
from rlmodule_rnn._util.nests import stack
from rlmodule_rnn.fast.fusing import Notices, fused
from rlmodule_rnn.fast.lockstep import Lockstep, reader_of_episodes
from rlmodule_rnn.fast.recorders import AtEachStep, AtTheEnd
from rlmodule_rnn.fast.rollout import GatherInputs, ScatterOutputs
from rlmodule_rnn.mends.runners import MendedEnvRunner, MendedMultiAgentEnvRunner
from rlmodule_rnn.modules.base import BaseModule, eval_mode
from rlmodule_rnn.ported.filter import OldMeanStdFilter

_EVENTS = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end")


def _to_numpy(episodes: Iterable[Any]) -> None:
    for episode in episodes:
        for own in getattr(episode, "agent_episodes", {None: episode}).values():
            if len(own) and not own.is_numpy:
                buffers.finalize(own, stack)
        episode.to_numpy()


class _FastRunner(hooks.RunnerHooks):
    config: Any
    episodes_to_numpy: bool

    def __init__(self, *, config: AlgorithmConfig, **kwargs: object) -> None:
        if config.output:
            raise ValueError(
                "`output` was set after `configure`, which had already chosen the env runner. "
                "Call `configure(config)` last."
            )
        self._notices = Notices()
        #: Episodes that are over, and are still lists.
        self._ended: list[Any] = []
        super().__init__(config=config, **kwargs)  # type: ignore[call-arg]

    def around_sampling(
        self, sample: Callable[[], list[Any]], request: dict[str, Any]
    ) -> list[Any]:
        if reason := hooks.misfit(self.config):
            self._notices.gives_way("sampling", reason)
            return sample()
        pipelines, converts = (self.env_to_module, self.module_to_env), self.episodes_to_numpy
        self.env_to_module, self.module_to_env = [
            fused(pipeline, [kind], self.config.is_multi_agent, self._notices)
            for pipeline, kind in zip(pipelines, (GatherInputs, ScatterOutputs), strict=True)
        ]
        self.episodes_to_numpy, self.watches_endings = False, converts
        self.unheard_events = frozenset(e for e in _EVENTS if not self._has_listener(e))
        try:
            episodes = self._in_lockstep(request, converts)
            if episodes is None:
                episodes = self._in_rllibs_loop(sample)
        finally:
            (self.env_to_module, self.module_to_env), self.episodes_to_numpy = pipelines, converts
            self.unheard_events, self.watches_endings = frozenset(), False
            self._ended.clear()
        if converts:
            _to_numpy(episodes)
        return episodes

    def _in_lockstep(self, request: dict[str, Any], as_numpy: bool) -> list[Any] | None:
        """None where RLlib's loop must run."""
        return None

    def _in_rllibs_loop(self, sample: Callable[[], list[Any]]) -> list[Any]:
        with self.counting_at_the_end():
            return sample()

    def _has_listener(self, event: str) -> bool:
        silent = getattr(RLlibCallback, event)
        return bool(getattr(self.config, f"callbacks_{event}")) or any(
            getattr(getattr(callback, event), "__func__", None) is not silent
            for callback in self.callback_objects
        )

    def episode_ended(self, episode: EpisodeType) -> None:
        self._ended.append(episode)

    def before_env_step(self) -> None:
        # Not sooner, since connectors still read them; not later, since lists take more memory.
        if self._ended:
            _to_numpy(self._ended)
            self._ended.clear()


class FastEnvRunner(_FastRunner, MendedEnvRunner):
    def _in_lockstep(self, request: dict[str, Any], as_numpy: bool) -> list[Any] | None:
        is_whole = request.get("num_timesteps") is None and self.trains_on_whole_episodes
        wanted = request.get("num_episodes" if is_whole else "num_timesteps")
        if not wanted or request.get("random_actions") or not isinstance(self.module, BaseModule):
            return None
        connectors = [*self.env_to_module.connectors, *self.module_to_env.connectors]
        heard, reader = set(_EVENTS) - self.unheard_events, reader_of_episodes(connectors)
        if self.module.history_length.obs and heard & {"on_episode_start", "on_episode_step"}:
            reader = "a callback, which may edit the earlier observations that the model reads,"
        if reader or not {GatherInputs, ScatterOutputs} <= set(map(type, connectors)):
            reason = f"{reader or 'a pipeline'} needs the episodes while they run"
            self._notices.gives_way("the sampling loop", reason)
            return None
        lockstep = Lockstep(self, connectors, request["explore"])
        space = next((c.space_of_episodes for c in connectors if type(c) is OldMeanStdFilter), None)
        recorder = AtEachStep(self, space) if heard else AtTheEnd(self, space, as_numpy)
        with self.going_on() if is_whole else nullcontext():
            force_reset = is_whole or request.get("force_reset", False)
            return lockstep.sample(wanted, force_reset, is_whole, recorder)


class FastMultiAgentEnvRunner(_FastRunner, MendedMultiAgentEnvRunner):
    """RLlib's loop, whose episodes keep track of turns, without what it repeats at every step."""

    def _in_rllibs_loop(self, sample: Callable[[], list[Any]]) -> list[Any]:
        with self.summing_agent_steps(), ExitStack() as modes:
            for module in self.module.values() if self.module else ():
                if isinstance(module, BaseModule):
                    modes.enter_context(eval_mode(module))
            episodes = super()._in_rllibs_loop(sample)
        for episode in episodes:
            cuts.as_rllibs(episode)
        return episodes

    def before_env_step(self) -> None:
        super().before_env_step()
        for episode in self.episodes:
            cuts.answer_quickly(episode)
