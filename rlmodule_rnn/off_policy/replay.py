"""RLlib's replay buffers, mended for sequences and for the ends of episodes.

Algorithm checkpoints name these classes by their module path.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer
from ray.rllib.utils import replay_buffers as stock

from rlmodule_rnn._ray.replay import PassesForItsParentsName, sources
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.modules.history import HISTORY


class _ToTheEnd(metaclass=PassesForItsParentsName):
    """Shortens an n-step return where its episode ends.

    RLlib draws again, so it never trains on the last actions, and hangs on short episodes.
    """

    def __init__(self, *args: object, seed: int | None = None, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.rng = np.random.default_rng(seed)

    def sample(
        self,
        *args: Any,
        n_step: int | tuple[int, int] | None = 1,
        gamma: float = 0.99,
        **kwargs: Any,
    ) -> Any:
        steps = super().sample(*args, n_step=1, gamma=gamma, **kwargs)  # type: ignore[misc]
        if n_step in (None, 1):
            return steps
        for step, episode in zip(steps, sources(self, steps), strict=True):
            count = self.rng.integers(*n_step) if isinstance(n_step, (list, tuple)) else n_step
            start, stop = step.t_started, min(step.t_started + int(count), len(episode))
            rewards = episode.get_rewards(slice(start, stop))
            step.set_rewards(new_data=np.polyval(rewards[::-1], gamma), at_indices=0)
            step.set_observations(new_data=episode.get_observations(stop), at_indices=1)
            step.is_terminated = stop == len(episode) and episode.is_terminated
            step.is_truncated = stop == len(episode) and episode.is_truncated
            step.extra_model_outputs["n_step"] = InfiniteLookbackBuffer([stop - start])
        return steps


class NStepPrioritizedEpisodeReplayBuffer(_ToTheEnd, stock.PrioritizedEpisodeReplayBuffer):
    pass


class NStepMultiAgentEpisodeReplayBuffer(_ToTheEnd, stock.MultiAgentEpisodeReplayBuffer):
    pass


class NStepMultiAgentPrioritizedEpisodeReplayBuffer(
    _ToTheEnd, stock.MultiAgentPrioritizedEpisodeReplayBuffer
):
    pass


class _InSequences:
    rng: np.random.Generator

    def _around(self, step: int, episode: SingleAgentEpisode, length: int, burn_in: int) -> Any:
        # Sequences that began at their step would hardly ever hold an episode's first ones.
        stop = step + 1 + int(self.rng.integers(length - burn_in))
        stop = min(max(stop, length), len(episode))
        sequence = episode.slice(slice(max(stop - length, 0), stop), len_lookback_buffer=1)
        for column in (sequence.observations, sequence.actions, sequence.rewards):
            if sequence.is_numpy:  # Or a connector's edits would reach the stored episode.
                column.data = map_leaves(np.array, column.data)
        weights = np.ones(len(sequence))
        if sequence.t_started > 0:
            weights[: min(burn_in, len(sequence) - 1)] = 0
        for key, column in (("weights", weights), ("n_step", np.ones(len(sequence), int))):
            sequence.extra_model_outputs[key] = InfiniteLookbackBuffer(column)
        return sequence


class SequenceEpisodeReplayBuffer(_InSequences, _ToTheEnd, stock.EpisodeReplayBuffer):
    """Draws steps as RLlib does, and replays a full sequence around each.

    Burn-in steps get the weight 0. A sequence from an episode's start has the exact state and
    needs none. RLlib would never train on those first steps, and hang on short episodes.
    """

    def sample(
        self,
        num_items: int | None = None,
        *args: Any,
        batch_length_T: int | None = None,
        min_batch_length_T: int = 0,
        **kwargs: Any,
    ) -> Any:
        if not kwargs.get("sample_episodes"):
            return super().sample(num_items, batch_length_T=batch_length_T, **kwargs)
        length, burn_in = batch_length_T or 1, min_batch_length_T if batch_length_T else 0
        if not batch_length_T:
            if HISTORY not in self.episodes[0].extra_model_outputs:
                return super().sample(num_items, **kwargs)
            # Only sequences keep what the module stored. RLlib counts one step more for each.
            num_items = 2 * (num_items or self.batch_size_B)
        drawn = super().sample(num_items, batch_length_T=length - burn_in, **kwargs)
        return [
            self._around(piece.t_started - episode.t_started, episode, length, burn_in)
            for piece, episode in zip(drawn, sources(self, drawn), strict=True)
        ]


class SequenceMultiAgentEpisodeReplayBuffer(
    _InSequences, _ToTheEnd, stock.MultiAgentEpisodeReplayBuffer
):
    """The same for many agents. A sequence holds one agent's own steps, however long it waited."""

    def sample(
        self,
        num_items: int | None = None,
        *args: Any,
        batch_length_T: int | None = None,
        min_batch_length_T: int = 0,
        **kwargs: Any,
    ) -> Any:
        length, burn_in = batch_length_T or 1, min_batch_length_T if batch_length_T else 0
        count = max((num_items or self.batch_size_B) // (length - burn_in), 1)
        drawn = super().sample(count, **kwargs)
        sequences: list[SingleAgentEpisode] = []
        for piece, episode in zip(drawn, sources(self, drawn), strict=True):
            sequence = self._around(piece.t_started, episode, length, burn_in)
            sequence.agent_id, sequence.module_id = piece.agent_id, piece.module_id
            # The learner's connectors would join the pieces of one episode.
            sequence.multi_agent_episode_id = f"{piece.multi_agent_episode_id}_{len(sequences)}"
            sequences.append(sequence)
        return sequences


#: The name of RLlib's buffer -> its subclass here.
MENDED: dict[str, type] = {
    buffer.__bases__[-1].__name__: buffer
    for buffer in _ToTheEnd.__subclasses__()
    if buffer is not SequenceMultiAgentEpisodeReplayBuffer
}


def is_sequence_buffer(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, _InSequences)
