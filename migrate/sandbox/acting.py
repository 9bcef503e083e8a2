"""Acts with a policy of the user's, for the checks that only need it to act."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rlmodule_rnn import Agent
    from rlmodule_rnn._util.nests import Nest


def greedy_or_sampled(agent: Agent, obs: Nest) -> object:
    """Training never asks for the greedy action, so a distribution of the user's may lack one."""
    try:
        return agent.act(obs)
    except NotImplementedError:
        return agent.act(obs, explore=True)
