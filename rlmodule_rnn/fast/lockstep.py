"""Steps a single agent's envs on arrays, where no connector needs the episodes while they run."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_runner import ENV_STEP_FAILURE, EnvRunner
from ray.rllib.utils.metrics import (
    CONNECTOR_PIPELINE_TIMER,
    ENV_TO_MODULE_CONNECTOR,
    MODULE_TO_ENV_CONNECTOR,
    RLMODULE_INFERENCE_TIMER,
)

from rlmodule_rnn._util.nests import map_leaves, put_rows
from rlmodule_rnn.connectors.filters import NormalizeObservations, is_normalized
from rlmodule_rnn.connectors.history import AddHistoryInRollouts, next_windows
from rlmodule_rnn.connectors.mask_check import CheckMasks
from rlmodule_rnn.connectors.rewards import ClipRewards
from rlmodule_rnn.fast.recorders import Recorder
from rlmodule_rnn.fast.rollout import GatherInputs, ScatterOutputs
from rlmodule_rnn.fast.rollout_buffer import VectorStep
from rlmodule_rnn.modules.history import HISTORY
from rlmodule_rnn.modules.inputs import NORMALIZED
from rlmodule_rnn.ported.filter import OldMeanStdFilter

_FILTERS = (OldMeanStdFilter, NormalizeObservations)
#: The loop does their work itself. The mask check has run by the time that the envs are reset.
_KNOWN = (ClipRewards, CheckMasks, *_FILTERS, AddHistoryInRollouts, GatherInputs, ScatterOutputs)


def reader_of_episodes(connectors: Sequence[Any]) -> str | None:
    """The name of a connector that needs episodes at every step."""
    return next((type(c).__name__ for c in connectors if type(c) not in _KNOWN), None)


class Lockstep:
    """One call of `sample`. It leaves the runner as RLlib's own loop would."""

    def __init__(self, runner: EnvRunner, connectors: Sequence[Any], explore: bool) -> None:
        by_type = {type(connector): connector for connector in connectors}
        self.gather, self.scatter = by_type[GatherInputs], by_type[ScatterOutputs]
        self.clipper = by_type.get(ClipRewards)
        self.is_normalized = NormalizeObservations in by_type and is_normalized(runner.module)
        in_use = _FILTERS if self.is_normalized else (OldMeanStdFilter,)
        self.filters = [connector for connector in connectors if type(connector) in in_use]
        self.has_history = AddHistoryInRollouts in by_type and bool(runner.module.history_length)
        self.runner, self.module, self.explore = runner, runner.module, explore
        timer = runner.metrics.log_time
        self.module_timer = timer(RLMODULE_INFERENCE_TIMER)
        self.inputs_timer = timer((ENV_TO_MODULE_CONNECTOR, CONNECTOR_PIPELINE_TIMER))
        self.outputs_timer = timer((MODULE_TO_ENV_CONNECTOR, CONNECTOR_PIPELINE_TIMER))

    def sample(
        self, wanted: int, force_reset: bool, is_whole: bool, recorder: Recorder
    ) -> list[Any]:
        """`wanted` counts steps, or with `is_whole` episodes, and then none is cut."""
        runner, ended = self.runner, list[Any]()
        while True:
            runner.reset_if_needed(self.explore, force_reset)
            steps, endings = (math.inf, wanted - len(ended)) if is_whole else (wanted, math.inf)
            with runner.counting_at_the_end():
                taken = self._run(steps, endings, recorder)
            just_ended, running = recorder.episodes(cuts=not is_whole)
            ended += just_ended
            if (len(ended) if is_whole else taken) >= wanted:
                runner.count_sample(taken, ended, running)
                return ended + running
            force_reset = True  # An env failed and was made anew, which loses running episodes.

    def _run(self, wanted: float, endings: float, recorder: Recorder) -> int:
        runner, taken = self.runner, 0
        inputs = runner.next_inputs
        # An env whose episode has ended spends its next step on a reset.
        resetting = [i for i, episode in enumerate(runner.episodes) if not episode.is_reset]
        obs = self._latest_observations(inputs) if self.has_history else None
        while taken < wanted and endings > 0:
            outputs = self._decide(inputs, taken)
            result = runner.step_envs(self.scatter.take_env_actions(outputs))
            if result is ENV_STEP_FAILURE:
                break
            # Copies, since a vector env may write each step into the same arrays.
            new_obs = map_leaves(np.array, result[0])
            for one in self.filters:
                new_obs = one.of_all_envs(self.module, new_obs, self.explore)
            rewards, terminateds, truncateds = map(np.array, result[1:4])
            rewards = rewards if self.clipper is None else self.clipper.clip(rewards)
            now = time.perf_counter()
            step = VectorStep(outputs, new_obs, rewards, terminateds, truncateds, result[4], now)
            taken += runner.num_envs - len(resetting)
            with self.inputs_timer:
                inputs, obs = self._inputs_after(step, obs, resetting), new_obs
            resetting = recorder.add(step, resetting)
            endings -= len(resetting)
        runner.next_inputs = inputs
        return taken

    def _inputs_after(
        self, step: VectorStep, obs_before: Any, restarted: list[int]
    ) -> dict[str, Any]:
        # Copies again, since a module may change its inputs in place.
        columns = {Columns.OBS: map_leaves(np.array, step.obs)}
        if self.is_normalized:
            columns[NORMALIZED] = np.ones(len(step.rewards), bool)
        if self.has_history:
            past = obs_before, step.outputs[Columns.ACTIONS], step.rewards
            windows = step.outputs[HISTORY]
            columns[HISTORY] = next_windows(self.module, windows, past, step.obs, restarted)
        return self.gather.tensors(columns, self._states(step.outputs, restarted))

    def _latest_observations(self, inputs: dict[str, Any]) -> Any:
        index = (slice(None), 0) if self.module.is_stateful() else slice(None)
        return map_leaves(lambda x: x.cpu().numpy()[index].copy(), inputs[Columns.OBS])

    def _decide(self, inputs: dict[str, Any], taken: int) -> dict[str, Any]:
        runner = self.runner
        with self.module_timer:
            if self.explore:
                runners = runner.config.num_env_runners or 1
                lifetime = (runner.num_env_steps_sampled_lifetime // runners + taken) * runners
                outputs = self.module.forward_exploration(inputs, t=lifetime)
            else:
                outputs = self.module.forward_inference(inputs)
        with self.outputs_timer:
            return self.scatter.decisions(self.module, outputs, runner.episodes, self.explore)

    def _states(self, outputs: dict[str, Any], restarted: list[int]) -> Any:
        if not self.module.is_stateful():
            return None
        if Columns.STATE_OUT not in outputs:
            raise ValueError(
                f"{type(self.module).__name__} has an initial state, but its forward pass returned "
                f"no {Columns.STATE_OUT!r}, so it would forget everything at each step. Return it."
            )
        states = map_leaves(np.array, outputs[Columns.STATE_OUT])
        if restarted:
            put_rows(states, restarted, self.gather.initial_state(self.module))
        return states
