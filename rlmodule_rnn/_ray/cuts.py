"""Keeps the final step of an agent whose episode ends just after a cut.

An agent that the env terminates without an observation gets its previous one again. RLlib forgets
that one at a cut, and then drops the step with its reward. DQN and SAC cut after every step.
"""

from __future__ import annotations

from typing import Any

from ray.rllib.env.multi_agent_episode import MultiAgentEpisode


class _AboutToBeCut(MultiAgentEpisode):
    __slots__ = ()

    def cut(self: Any, *args: object, **kwargs: object) -> Any:
        self.__class__ = MultiAgentEpisode
        successor = self.cut(*args, **kwargs)
        for agent, own in successor.agent_episodes.items():
            if (before := self.agent_episodes.get(agent)) is not None:
                own._last_added_observation = before._last_added_observation
                own._last_added_infos = before._last_added_infos
        return successor


def keep_last_observations(episode: MultiAgentEpisode) -> None:
    """For a connector to call at each step. No hook runs between a cut and the next step."""
    if type(episode) in (MultiAgentEpisode, _AboutToBeCut):
        episode.__class__ = MultiAgentEpisode if episode.is_done else _AboutToBeCut


class _Quick(_AboutToBeCut):
    """For the fast path. Each connector asks every running episode who has stepped."""

    __slots__ = ()

    def get_agents_that_stepped(self) -> set[Any]:
        times, skipped = self.env_t_to_agent_t, self.SKIP_ENV_TS_TAG
        return {agent for agent in self.agent_episodes if times[agent].data[-1] != skipped}

    def validate(self) -> None:
        """It compares the lengths of all buffers, which is done again before it is returned."""


def answer_quickly(episode: MultiAgentEpisode) -> None:
    if type(episode) in (MultiAgentEpisode, _AboutToBeCut):
        episode.__class__ = _Quick


def as_rllibs(episode: MultiAgentEpisode) -> None:
    if type(episode) is _Quick:
        episode.__class__ = MultiAgentEpisode
        episode.validate()
