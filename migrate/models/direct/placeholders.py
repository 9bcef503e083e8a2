"""Lines such as `self._features = None`, which only reserved a name for a cache."""

from __future__ import annotations

from collections.abc import Sequence

import libcst as cst

from migrate.models.direct.comments import lost_comments
from migrate.models.direct.hierarchy import Hierarchy, Method
from migrate.models.direct.tree import Tree, dotted, elements, is_pure, only

_BLANKS = {"torch.zeros", "torch.empty", "torch.ones", "torch.tensor", "torch.Tensor"}


def _targets(line: cst.CSTNode) -> list[cst.BaseExpression]:
    small = only(line)
    if isinstance(small, cst.AnnAssign):
        return [small.target]
    holders = [t.target for t in small.targets] if isinstance(small, cst.Assign) else []
    return [target for holder in holders for target in elements(holder) or [holder]]


def is_placeholder(method: Method, use: cst.Attribute) -> bool:
    line = method.tree.line_of(use)
    if use not in _targets(line):
        return False
    value = only(line).value
    if value is None or method.owner.external(getattr(value, "func", None)) in _BLANKS:
        return True
    # A name could stand for a layer, which the assignment would register.
    names = {name.value for name in Tree(value).find(cst.Name)}
    return is_pure(value) and names <= {"None", "True", "False"}


def drop_placeholders(hierarchy: Hierarchy, names: Sequence[str]) -> dict[str, list[cst.EmptyLine]]:
    """Returns the comments that described each attribute, to go where it is now assigned."""
    notes: dict[str, list[cst.EmptyLine]] = {}
    dropped = {f"self.{name}" for name in names}
    for method in hierarchy.methods("__init__"):
        dead = [
            line
            for line in method.tree.find(cst.SimpleStatementLine)
            if _targets(line) and dropped.issuperset(map(dotted, _targets(line)))
        ]
        bare = {}
        for line in dead:
            name = dotted(_targets(line)[0]).removeprefix("self.")
            block = list(method.tree.parents[line].body)
            following = block[block.index(line) + 1 :][:1]
            # A comment above several lines may be about those that stay.
            if all(x in dead or x.leading_lines for x in following):
                notes.setdefault(name, []).extend(lost_comments([line], []))
                blanks = [x for x in line.leading_lines if not x.comment][:1]
                bare[line] = cst.SimpleStatementLine([cst.Pass()], blanks)
            else:
                bare[line] = line.with_changes(body=[cst.Pass()])
        method.replace(method.tree.edited(bare, keep_comments=False))
        lines = method.tree.find(cst.SimpleStatementLine)
        method.drop(line for line in lines if bare and isinstance(only(line), cst.Pass))
    return notes
