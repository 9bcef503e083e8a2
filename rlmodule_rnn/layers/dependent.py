"""The distribution and the mask of an action in which later parts depend on earlier ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import NESTED, leaf_values, nest_values, place_name, value_at
from rlmodule_rnn.layers.action_parts import ActionParts
from rlmodule_rnn.layers.distributions import ActionDistribution
from rlmodule_rnn.layers.masks import ILLEGAL, ActionMask, choice_sizes, matching_names


class DependentDistribution(ActionDistribution):
    """Its inputs hold each part's logits for every choice of its parent, so all is exact."""

    structure: ClassVar[ActionParts]

    def __init__(self, tables: list[Any], greedy: bool = False) -> None:
        """Each is `[..., rows, width]`."""
        self.tables, self.greedy = tables, greedy

    @classmethod
    def for_parts(
        cls, space: spaces.Space, depends_on: Mapping[Any, Any]
    ) -> type[ActionDistribution]:
        structure = ActionParts(space, depends_on)
        made = cls._subclass(space, structure.heads, (cls.for_parts, (space, dict(depends_on))))
        made.structure = structure
        return made

    @classmethod
    def required_input_dim(cls, space: spaces.Space | None = None, **kwargs: object) -> int:
        return sum(cls.structure.widths)

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: object) -> DependentDistribution:
        pairs = zip(logits.float().split(cls.structure.widths, -1), cls.heads, strict=True)
        return cls([x.reshape(*x.shape[:-1], -1, head.width) for x, head in pairs])

    def to_deterministic(self) -> DependentDistribution:
        return type(self)(self.tables, greedy=True)

    def _given(self, i: int, values: Any) -> Any:
        """The distribution of one leaf, given the value of its parent."""
        table, parent = self.tables[i], self.structure.parents.get(i)
        if parent is None:
            return self.heads[i].build(table[..., 0, :])
        row = values[parent].long() - int(self.structure.leaves[parent].start)
        row = row.reshape(*table.shape[:-2], 1, 1).clamp(0, self.structure.rows[i] - 1)
        return self.heads[i].build(table.gather(-2, row.expand_as(table[..., :1, :]))[..., 0, :])

    def _leaves(self, action: Any) -> list[Tensor]:
        return (
            list(action.unbind(-1)) if self.structure.is_vector else leaf_values(self.space, action)
        )

    def sample(self, **kwargs: object) -> Any:
        drawn: dict[int, Tensor] = {}
        for i in self.structure.order:
            part = self._given(i, drawn)
            drawn[i] = (part.mode() if self.greedy else part.sample()).detach()
        leaves = [drawn[i] for i in range(len(drawn))]
        return (
            torch.stack(leaves, -1) if self.structure.is_vector else nest_values(self.space, leaves)
        )

    def rsample(self, **kwargs: object) -> Any:
        raise NotImplementedError("An action with a discrete part has no differentiable sample.")

    def logp(self, value: Nest, **kwargs: object) -> Tensor:
        values = self._leaves(value)
        return torch.stack([self._given(i, values).logp(x) for i, x in enumerate(values)]).sum(0)

    def probabilities(self, action: Nest) -> Any:
        values = self._leaves(action)
        found = [self._given(i, values).probabilities() for i in range(len(values))]
        return found if self.structure.is_vector else nest_values(self.space, found)

    def _expected(self, of_rows: Callable[[int, Any], Tensor]) -> Tensor:
        """The sum over the leaves of a term, with each row weighted by its probability."""
        marginals: dict[int, Tensor] = {}
        terms, parents = [], self.structure.parents
        for i in self.structure.order:
            rows = self.heads[i].build(self.tables[i])
            weights = (
                marginals[parents[i]] if i in parents else torch.ones_like(self.tables[i][..., 0])
            )
            terms.append((weights * of_rows(i, rows)).sum(-1))
            if i in parents.values():
                marginals[i] = (weights[..., None] * rows.probabilities()).sum(-2)
        return torch.stack(terms).sum(0)

    def entropy(self, **kwargs: object) -> Tensor:
        return self._expected(lambda _, rows: rows.entropy())

    def kl(self, other: Any, **kwargs: object) -> Tensor:
        return self._expected(lambda i, rows: rows.kl(self.heads[i].build(other.tables[i])))


class DependentMask(ActionMask):
    """A part without a mask of its own may not take a value that leaves a later part no choice."""

    def __init__(self, parts: ActionParts, mask_space: Any, key: str) -> None:
        tables = parts.as_tables()
        is_nested = isinstance(mask_space, NESTED)
        names = matching_names(tables, mask_space, key) if is_nested else {}
        # For such a part: where its logits start, its number of rows, and the later part's mask.
        derived = []
        for i, parent in parts.parents.items():
            (name,), (earlier,), rows = parts.paths[i], parts.paths[parent], parts.rows[i]
            if name not in names or not choice_sizes(parts.leaves[i]):
                continue
            shape, width = mask_space[names[name]].shape or (), parts.heads[i].width
            is_flat = shape == (rows * width,)
            bits = width // 2 if isinstance(parts.leaves[i], spaces.MultiBinary) else width
            if not (is_flat or (shape[:1] == (rows,) and math.prod(shape[1:]) in (width, bits))):
                raise ValueError(
                    f"{name!r} depends on {earlier!r}, so the mask "
                    f"{place_name(key, (names[name],))} needs a row for each of its choices: "
                    f"the shape {(rows, width)}, not {shape}."
                )
            if earlier not in names and isinstance(parts.leaves[i], spaces.Discrete):
                derived.append((sum(parts.widths[:parent]), parts.rows[parent], rows, names[name]))
        super().__init__(tables, mask_space, key)
        self._derived = derived

    def forward(self, logits: Tensor, mask: Nest) -> Tensor:
        logits = super().forward(logits, mask)
        for start, repeats, rows, name in self._derived:
            has_choice = (
                value_at(mask, (name,)).reshape(*logits.shape[:-1], rows, -1).bool().any(-1)
            )
            stuck = torch.cat([has_choice.any(-1, keepdim=True) & ~has_choice] * repeats, -1)
            before, own, after = logits.tensor_split([start, start + repeats * rows], -1)
            logits = torch.cat([before, own.masked_fill(stuck, ILLEGAL), after], -1)
        return logits


def mask_for(
    action_space: spaces.Space,
    mask_space: spaces.Space,
    key: str,
    depends_on: Mapping[Any, Any] | None,
) -> ActionMask:
    if depends_on:
        return DependentMask(ActionParts(action_space, depends_on), mask_space, key)
    return ActionMask(action_space, mask_space, key)


def distribution_for(
    action_space: spaces.Space, depends_on: Mapping[Any, Any] | None
) -> type[ActionDistribution]:
    if depends_on:
        return DependentDistribution.for_parts(action_space, depends_on)
    return ActionDistribution.for_space(action_space)
