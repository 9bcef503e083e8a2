"""How a fast part takes the place of RLlib's connectors, and gives it back."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from ray.rllib.connectors.common.agent_to_module_mapping import AgentToModuleMapping
from ray.rllib.connectors.common.module_to_agent_unmapping import ModuleToAgentUnmapping
from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rlmodule_rnn._ray import Episodes

logger = logging.getLogger("rlmodule_rnn")

_ONLY_WITH_MANY_AGENTS = (AgentToModuleMapping, ModuleToAgentUnmapping)


class CannotFuse(Exception):
    """Says why RLlib's own connectors must do this. Raised before anything has been changed."""


class Notices:
    """Logs each reason once."""

    def __init__(self) -> None:
        self._given: set[tuple[str, str]] = set()

    def gives_way(self, part: str, reason: object) -> None:
        if (part, str(reason)) not in self._given:
            self._given.add((part, str(reason)))
            logger.warning("The fast path leaves %s to RLlib: %s.", part, reason)


class ConnectorCall(NamedTuple):
    """What a pipeline gives each connector beside the batch."""

    rl_module: RLModule
    episodes: Episodes
    shared_data: dict[str, Any]
    explore: bool


class FusedConnector:
    """Does the work of a run of RLlib's default connectors, or calls them where it cannot."""

    #: What it does, for the log.
    job: ClassVar[str]
    replaces: ClassVar[tuple[type, ...]]

    def __init__(self, originals: Sequence[Any], notices: Notices) -> None:
        self.originals, self.notices = originals, notices
        # A pipeline asks its last connector for these.
        self.observation_space = originals[-1].observation_space
        self.action_space = originals[-1].action_space

    def run(self, batch: dict[str, Any], call: ConnectorCall) -> dict[str, Any]:
        raise NotImplementedError

    def __call__(self, *, batch: dict[str, Any], **given: Any) -> dict[str, Any]:
        call = ConnectorCall(
            given["rl_module"], given["episodes"], given["shared_data"], given["explore"]
        )
        try:
            return self.run(batch, call)
        except CannotFuse as reason:
            self.notices.gives_way(self.job, reason)
        for connector in self.originals:
            batch = connector(batch=batch, **given)
        return batch


def fused(
    pipeline: ConnectorPipelineV2,
    kinds: Sequence[type[FusedConnector]],
    multi_agent: bool,
    notices: Notices,
) -> Any:
    """A copy of `pipeline` that shares all its other connectors, and so their state.

    The pipeline itself stays as RLlib built it, for checkpoints and for users who edit it.
    """
    connectors = list(pipeline.connectors)
    for kind in kinds:
        wanted = [c for c in kind.replaces if multi_agent or c not in _ONLY_WITH_MANY_AGENTS]
        types, count = list(map(type, connectors)), len(wanted)
        start = next((i for i in range(len(types)) if types[i : i + count] == wanted), None)
        if start is None:
            notices.gives_way(
                kind.job, "its default connectors are missing, or others come between them"
            )
        else:
            connectors[start : start + count] = [kind(connectors[start : start + count], notices)]
    result = copy.copy(pipeline)
    result.connectors = connectors
    return result


def episode_key(episode: SingleAgentEpisode) -> tuple[Any, ...]:
    """Where a column of an unfinished batch has the items of a single agent's episode."""
    if episode.agent_id is None:
        return (episode.id_,)
    return episode.multi_agent_episode_id, episode.agent_id, episode.module_id
