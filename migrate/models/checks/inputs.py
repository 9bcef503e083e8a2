"""What a model reads from its input, and whether a port gets it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis.models import Models
from migrate.models.checks.training import methods_run_by, own_classes
from migrate.source.classes import Class, parameters
from migrate.source.scopes import Function, argument, dotted

_ALWAYS_THERE = re.compile(r"obs|obs_flat|seq_lens|state_in_\d+")
_ON_REQUEST = {"prev_actions", "prev_rewards"}
_COLUMN_ALIASES = {"cur_obs": "obs", "next_obs": "new_obs"}


def check(models: Models, cls: Class) -> Iterator[Finding]:
    own = own_classes(models, cls)
    declared: dict[str | None, bool] = {}
    for owner in (*cls.descendants(), *cls.ancestry):
        for name, call in _view_requirements(owner):
            declared[name] = _can_supply(name, call)
            if owner in own and _skips_earlier_states(call):
                message = f"{owner.name} asks for earlier states other than the latest ones"
                yield owner.finding(codes.UNSUPPLIED_INPUT, message, call)

    methods = methods_run_by(cls, "forward", "_forward")
    accesses = [(owner, *access) for owner, method in methods for access in _accesses(method)]
    written = {key for _, key, _, is_write in accesses if is_write}
    seen = set()
    for owner, key, line, is_write in accesses:
        if owner not in own or is_write or key in seen or _ALWAYS_THERE.fullmatch(key):
            continue
        seen.add(key)
        path, message = owner.source.path, f"{owner.name} reads {key!r}"
        if key == "is_training":
            yield Finding(path, line, codes.IS_TRAINING, f"{owner.name} reads is_training")
        elif declared.get(key, key in _ON_REQUEST):
            yield Finding(path, line, codes.NEEDS_CONFIGURE, message)
        elif key not in written and None not in declared:
            yield Finding(path, line, codes.UNSUPPLIED_INPUT, message)


def _column(node: ast.AST | None) -> str | None:
    """The text of `"obs"` or `SampleBatch.OBS`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    parts = dotted(node) if node else None
    if parts and parts[-2:-1] == ("SampleBatch",):
        return _COLUMN_ALIASES.get(parts[-1].lower(), parts[-1].lower())
    return None


def _accesses(method: Function) -> Iterator[tuple[str, int, bool]]:
    """(key, line, whether it is written)"""
    names = parameters(method)
    batch = set(names[1:2]) if method.name in ("forward", "_forward") else {"input_dict"}
    for line in (line for line in method.body if isinstance(line, ast.Assign)):
        if dotted(getattr(line.value, "func", line.value)) == ("self", "input_dict_from"):
            batch.add(ast.unparse(line.targets[0]))
    for node in ast.walk(method):
        if isinstance(node, ast.Subscript) and getattr(node.value, "id", None) in batch:
            if key := _column(node.slice):
                yield key, node.lineno, isinstance(node.ctx, ast.Store)
        elif isinstance(node, ast.Call) and dotted(node.func) in [(x, "get") for x in batch]:
            if key := _column(node.args[0] if node.args else None):
                yield key, node.lineno, False
        elif isinstance(node, ast.Attribute) and dotted(node) in [
            (x, "is_training") for x in batch
        ]:
            yield "is_training", node.lineno, False


def _view_requirements(cls: Class) -> Iterator[tuple[str | None, ast.Call]]:
    """Each requirement with its name, or None where the name is computed."""
    for node in ast.walk(cls.node):
        pairs: list[tuple[ast.AST | None, ast.AST]] = []
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            pairs = [(node.targets[0].slice, node.value)]
        elif isinstance(node, ast.Dict):
            pairs = list(zip(node.keys, node.values, strict=True))
        for key, value in pairs:
            if isinstance(value, ast.Call) and ast.unparse(value.func).endswith("ViewRequirement"):
                if (
                    key is None
                    or "state_in" not in ast.unparse(key)
                    or _skips_earlier_states(value)
                ):
                    yield _column(key), value


def _skips_earlier_states(call: ast.Call) -> bool:
    column, shift = argument(call, "data_col", 0), argument(call, "shift", 2)
    if not (column and shift and "state_out" in ast.unparse(column)):
        return False
    return re.search(r":(?!-1['\"])-?\d", ast.unparse(shift)) is not None


def _can_supply(name: str | None, call: ast.Call) -> bool:
    given = argument(call, "data_col", 0)
    column = _column(given) if given else name
    if column is None:
        return True  # Only running it can tell.
    shift = argument(call, "shift", 2) or ast.Constant(0)
    is_past = not isinstance(shift, ast.Constant) or isinstance(shift.value, str)
    if column == "obs":
        return is_past or ast.unparse(shift) == "0"
    return column in ("actions", "rewards") and is_past
