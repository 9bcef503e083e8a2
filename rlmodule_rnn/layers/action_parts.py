"""The named parts of an action, and which of them depend on another."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from rlmodule_rnn._util.spaces import children, leaf_spaces, leaves_by_path
from rlmodule_rnn.layers.distributions import head_for

_MOST_LOGITS = 1 << 20


class ActionParts:
    """The leaves of an action space, in the order of their logits.

    Each entry of a MultiDiscrete counts as a leaf. One that depends on another has a table of
    logits, with a row for each choice of that other.
    """

    def __init__(self, space: Any, depends_on: Mapping[Any, Any] | None = None) -> None:
        self.is_vector = isinstance(space, spaces.MultiDiscrete) and len(space.shape) == 1
        self.space = space
        if self.is_vector:
            entries = zip(space.nvec, space.start, strict=True)
            space = spaces.Tuple(spaces.Discrete(n, start=start) for n, start in entries)
        self._split, self.leaves = space, leaf_spaces(space)
        self.paths = list(leaves_by_path(space))
        self.heads = list(map(head_for, self.leaves))
        #: By the positions of leaves.
        self.parents: dict[int, int] = {}
        for later, earlier in (depends_on or {}).items():
            self.parents[self.position(later, "depends_on")] = self.choice(earlier, "depends_on")
        try:
            graph = {
                i: [self.parents[i]] if i in self.parents else [] for i in range(len(self.leaves))
            }
            #: Each leaf after its parent.
            self.order = list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            names = " -> ".join(repr(self.paths[i][0]) for i in error.args[1])
            raise ValueError(f"`depends_on` goes in a circle: {names}.") from None
        self.rows = [self.heads[self.parents[i]].width if i in self.parents else 1 for i in graph]
        self.widths = [rows * head.width for rows, head in zip(self.rows, self.heads, strict=True)]
        if sum(self.widths) > _MOST_LOGITS and self.parents:
            raise ValueError(
                f"`depends_on` would take {sum(self.widths)} logits for each step, and at most "
                f"{_MOST_LOGITS} fit. Split the large parts, or let the env ask for them in turn."
            )

    def position(self, name: object, option: str) -> int:
        """None names an action that has no parts."""
        if (path := () if name is None else (name,)) not in self.paths:
            names = [own[0] for own in self.paths if len(own) == 1]
            has = f"the parts {names}" if names else "no parts that have names"
            raise ValueError(f"`{option}` names {name!r}, but the action {self.space} has {has}.")
        return self.paths.index(path)

    def choice(self, name: object, option: str) -> int:
        position = self.position(name, option)
        if not isinstance(self.leaves[position], spaces.Discrete):
            raise ValueError(
                f"`{option}` needs the part {name!r} to be Discrete, not {self.leaves[position]}."
            )
        return position

    def as_tables(self) -> spaces.Space:
        """An action space with the same logits, in which each row is a choice of its own."""
        if not self.parents:
            return self.space
        parts = dict(children(self._split))
        for i in self.parents:
            leaf, (name,), rows = self.leaves[i], self.paths[i], self.rows[i]
            if isinstance(leaf, spaces.Box):
                parts[name] = spaces.Box(-1, 1, (rows * math.prod(leaf.shape),))
            elif isinstance(leaf, spaces.MultiBinary):
                parts[name] = spaces.MultiBinary([rows, *leaf.shape])
            else:
                sizes: Any = (
                    [leaf.n] if isinstance(leaf, spaces.Discrete) else leaf.nvec.ravel().tolist()
                )
                parts[name] = spaces.MultiDiscrete(sizes * rows)
        return (
            spaces.Dict(parts)
            if isinstance(self._split, spaces.Dict)
            else spaces.Tuple(parts.values())
        )
