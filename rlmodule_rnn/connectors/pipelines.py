"""Connector factories that make the user's connectors and then ours.

Algorithm checkpoints hold the config, and so name these classes and their fields.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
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
from rlmodule_rnn.connectors.pieces import NumberSteps, SeparatePieces
from rlmodule_rnn.connectors.rewards import ClipRewards
from rlmodule_rnn.connectors.turns import NoteStates, RefuseTurns, RestoreStates
from rlmodule_rnn.ported.filter import OldMeanStdFilter


class ObservationsFirst(AddObservationsFromEpisodesToBatch):
    """RLlib learns which agents act from the first column, and ours may cover only some."""

    def __call__(self, **kwargs: Any) -> Any:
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


@dataclass(frozen=True)
class _Factory:
    theirs: ConnectorFactory | None
    needs: Needs

    @classmethod
    def after(cls, factory: ConnectorFactory | None, needs: Needs) -> _Factory:
        return cls(factory.theirs if isinstance(factory, cls) else factory, needs)

    def ours(self, first_argument: Any) -> Iterator[ConnectorV2]:
        raise NotImplementedError

    def __call__(self, *args: Any) -> list[ConnectorV2]:
        made: Any = []
        if self.theirs is not None:
            try:
                inspect.signature(self.theirs).bind(*args)
            except TypeError:
                args = args[:1]  # RLlib still accepts factories that take only the env.
            made = self.theirs(*args)
        return [*(made if isinstance(made, (list, tuple)) else [made]), *self.ours(args[0])]


class RolloutConnectors(_Factory):
    def __call__(self, *args: Any) -> list[ConnectorV2]:
        if not self.needs.multi_agent:
            refuse_many_agents(args[0])
        limit = self.needs.clip_rewards
        # First, so that the user's connectors too see what they saw on the old stack.
        connectors = [*([ClipRewards(limit)] if limit else []), *super().__call__(*args)]
        align_states(connectors)
        return connectors

    def ours(self, first_argument: Any) -> Iterator[ConnectorV2]:
        needs = self.needs
        if needs.masks:
            yield CheckMasks(env=first_argument, key=needs.mask_key)
        if needs.old_filter:
            yield OldMeanStdFilter(multi_agent=needs.multi_agent, readers=needs.mask_readers)
        if needs.normalize:
            yield NormalizeObservations()
        if not needs.own_modules:
            return
        yield AddHistoryInRollouts()
        if needs.multi_agent:
            yield RefuseTurns() if needs.several_learners else NoteStates()
            yield ObservationsFirst()


class TrainingConnectors(_Factory):
    def __call__(self, *args: Any) -> list[ConnectorV2]:
        # First, since the user's connectors too file their columns by episode.
        first = [SeparatePieces()] if self.needs.replayed_sequences else []
        return [*first, *super().__call__(*args)]

    def ours(self, first_argument: Any) -> Iterator[ConnectorV2]:
        yield AddHistoryInTraining()
        if self.needs.recorded_episodes:
            yield NumberSteps()
        if self.needs.multi_agent:
            yield RestoreStates()
        if self.needs.multi_agent and self.needs.several_learners:
            yield OrderModules()
        if self.needs.estimates_advantages and NEED_MENDING:
            yield MendValueTargets()
