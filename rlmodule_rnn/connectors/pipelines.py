"""Connector factories that make the user's connectors and then ours.

Algorithm checkpoints hold the config, and so name these classes and their fields.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import AddObservationsFromEpisodesToBatch
from ray.rllib.core.columns import Columns

from rlmodule_rnn._ray import ConnectorFactory, align_states
from rlmodule_rnn._ray.many_agents import refuse_many_agents
from rlmodule_rnn._ray.value_targets import NEED_MENDING, MendValueTargets
from rlmodule_rnn.connectors.filters import NormalizeObservations
from rlmodule_rnn.connectors.history import AddHistoryInRollouts, AddHistoryInTraining
from rlmodule_rnn.connectors.mask_check import CheckMasks
from rlmodule_rnn.connectors.module_order import OrderModules
from rlmodule_rnn.connectors.pieces import (
    AddNextObservations,
    NumberEpisodeSteps,
    NumberSteps,
    SeparatePieces,
)
from rlmodule_rnn.connectors.rewards import ClipRewards
from rlmodule_rnn.connectors.turns import NoteStates, RefuseTurns, RestoreStates
from rlmodule_rnn.ported.filter import OldMeanStdFilter


class ObservationsFirst(AddObservationsFromEpisodesToBatch):
    """RLlib learns which agents act from the first column, and ours may cover only some."""

    def __call__(self, **kwargs: object) -> Any:
        batch = super().__call__(**kwargs)
        return {Columns.OBS: batch[Columns.OBS], **batch} if batch else batch


@dataclass(frozen=True)
class Needs:
    multi_agent: bool = False
    several_learners: bool = False
    old_filter: bool = False
    normalize: bool = False
    masks: bool = False
    #: That of the only module, where there is one agent.
    mask_key: str | None = None
    #: True for the sign, or a limit.
    clip_rewards: bool | float = False
    #: False where none of the modules is the library's or a ported one.
    own_modules: bool = True
    recorded_episodes: bool = False
    replayed_sequences: bool = False
    estimates_advantages: bool = False
    #: Which modules might read a mask behind the old filter: "user", "ports" or none.
    mask_readers: str = ""
    extra_loss: bool = False
    whole_episodes: bool = False


def as_list(made: ConnectorV2 | Sequence[ConnectorV2]) -> list[ConnectorV2]:
    """A factory gives one connector or several."""
    return list(made) if isinstance(made, (list, tuple)) else [made]


@dataclass(frozen=True)
class _Factory:
    theirs: ConnectorFactory | None
    needs: Needs

    @classmethod
    def after(cls, factory: ConnectorFactory | None, needs: Needs) -> _Factory:
        return cls(factory.theirs if isinstance(factory, cls) else factory, needs)

    def _users_connectors(self, args: tuple[object, ...]) -> list[ConnectorV2]:
        if self.theirs is None:
            return []
        try:
            inspect.signature(self.theirs).bind(*args)
        except TypeError:
            args = args[:1]  # RLlib still accepts factories that take only the env.
        return as_list(self.theirs(*args))


class RolloutConnectors(_Factory):
    def __call__(self, *args: object) -> list[ConnectorV2]:
        if not self.needs.multi_agent:
            refuse_many_agents(args[0])
        connectors = list(self._connectors(args))
        align_states(connectors)
        return connectors

    def _connectors(self, args: tuple[object, ...]) -> Iterator[ConnectorV2]:
        needs = self.needs
        if needs.clip_rewards:
            # First, so that the user's connectors too see what they saw on the old stack.
            yield ClipRewards(needs.clip_rewards)
        yield from self._users_connectors(args)
        if needs.masks:
            yield CheckMasks(env=args[0], key=needs.mask_key)
        if needs.old_filter:
            yield OldMeanStdFilter(multi_agent=needs.multi_agent, readers=needs.mask_readers)
        if needs.normalize:
            yield NormalizeObservations()
        if needs.own_modules:
            yield AddHistoryInRollouts()
        if needs.own_modules and needs.multi_agent:
            yield RefuseTurns() if needs.several_learners else NoteStates()
            yield ObservationsFirst()


class TrainingConnectors(_Factory):
    def __call__(self, *args: object) -> list[ConnectorV2]:
        needs = self.needs
        # First, since the user's connectors too file their columns by episode.
        connectors = [SeparatePieces()] if needs.replayed_sequences else []
        connectors += [*self._users_connectors(args), AddHistoryInTraining()]
        if needs.extra_loss:
            connectors.append(AddNextObservations())
        if needs.whole_episodes:
            connectors.append(NumberEpisodeSteps())
        if needs.recorded_episodes:
            connectors.append(NumberSteps())
        if needs.multi_agent:
            connectors.append(RestoreStates())
        if needs.multi_agent and needs.several_learners:
            connectors.append(OrderModules())
        if needs.estimates_advantages and NEED_MENDING:
            connectors.append(MendValueTargets())
        return connectors
