"""What an old config says of the heads that DQN put on its model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rlmodule_rnn._old_stack.table import HEAD_SETTINGS
from rlmodule_rnn.algorithms import Q_LEARNING

#: A config that has one of these is DQN's, whatever its algorithm is called.
DQN_SETTINGS = ("hiddens", "dueling", "double_q")
#: All that `q_heads_in` reads.
Q_SETTINGS = (*HEAD_SETTINGS, *DQN_SETTINGS, "exploration_config")


def q_heads_in(config: Mapping[str, Any], algorithm: str | None) -> dict[str, Any] | None:
    """What a config of plain values says of DQN's heads. None if it is not DQN's.

    `algorithm` is None where it is not known.
    """
    given = {key: first_choice(value) for key, value in config.items() if value is not ...}
    if algorithm == "SIMPLEQ":
        return {"hiddens": [], "dueling": False}
    is_dqn = algorithm in {*Q_LEARNING, "APEX", "APEXDQN"}
    if not (is_dqn or (algorithm is None and any(key in given for key in DQN_SETTINGS))):
        return None
    heads = {key: given[key] for key in HEAD_SETTINGS if key in given}
    exploration = given.get("exploration_config")
    if isinstance(exploration, dict) and exploration.get("type") == "ParameterNoise":
        heads["layer_norm"] = True
    return heads


def first_choice(value: Any) -> Any:
    """With the first point of each grid search."""
    if not isinstance(value, dict):
        return value
    if isinstance(points := value.get("grid_search"), list) and points:
        return first_choice(points[0])
    return {key: first_choice(item) for key, item in value.items()}
