"""Whether a variable or an attribute is always assigned before a method uses it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import libcst as cst

from migrate.models.direct.tree import Tree


def uses_of_argument(tree: Tree, parameter: str) -> list[cst.Name]:
    """Leaves out those of a later variable of that name, as in `for name, weight in ...`."""
    uses = tree.uses(parameter)
    if (store := next(filter(tree.is_store, uses), None)) is None:
        return uses
    statement = next(outer for outer in tree.around(store) if tree.parents[outer] is tree.root.body)
    first = next(i for i, use in enumerate(uses) if statement in tree.around(use))
    return uses[:first] if is_assigned_first(tree, uses[first:]) else uses


def is_assigned_first(tree: Tree, uses: Sequence[Any], needed_on_return: bool = False) -> bool:
    """If not, a value from before the call could be read."""
    holds = not any(map(tree.runs_later, uses))

    def inside(node: Any) -> list[Any]:
        return [use for use in uses if use is node or node in tree.around(use)]

    def read(node: Any, assigned: bool) -> None:
        nonlocal holds
        holds &= assigned or not any(map(tree.is_read, inside(node)))

    def assigns(use: Any) -> bool:
        # A comprehension's variable is its own.
        return tree.is_store(use) and not any(isinstance(x, cst.CompFor) for x in tree.around(use))

    def after(statements: Iterable[Any], assigned: bool) -> bool:
        """True also where the statements never run to their end."""
        nonlocal holds
        for statement in statements:
            if isinstance(statement, cst.If):
                read(statement.test, assigned)
                other = statement.orelse
                rest = [other] if isinstance(other, cst.If) else other.body.body if other else []
                assigned = all([after(statement.body.body, assigned), after(rest, assigned)])
            elif isinstance(statement, cst.With):
                for item in statement.items:
                    read(item, assigned)
                assigned = after(statement.body.body, assigned)
            elif isinstance(statement, cst.For) and not statement.orelse:
                read(statement.iter, assigned)
                read(statement.target, assigned)
                after(statement.body.body, assigned or bool(inside(statement.target)))
            elif isinstance(statement, cst.SimpleStatementLine):
                assigned = after(statement.body, assigned)
            elif isinstance(statement, cst.BaseSmallStatement):
                read(statement, assigned)
                is_return = isinstance(statement, cst.Return)
                holds &= assigned or not (is_return and needed_on_return)
                is_set = isinstance(statement, cst.Assign) or getattr(statement, "value", None)
                assigned |= is_return or isinstance(statement, cst.Raise)
                assigned |= bool(is_set) and any(map(assigns, inside(statement)))
            else:  # A `while` or a `try`, of which any part may be skipped.
                read(statement, assigned)
                leaves = any(statement in tree.around(node) for node in tree.returns())
                holds &= assigned or not (leaves and needed_on_return)
        return assigned

    after(tree.root.body.body, False)
    return holds
