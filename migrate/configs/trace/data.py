"""The likeliest plain data for traced values."""

from __future__ import annotations

from typing import Any

from migrate.configs.trace.values import Constant, Items, Kind, Search, Table, Values


def plain_data(values: Values) -> Any:
    """The likeliest of `values`, without the parts that are not known; `...` if none is."""
    return _data(values, "", [], 0)


def latest(table: Table, key: str) -> Values:
    """What was set last, unless only under a condition."""
    writes = table.written(key)
    certain = [write for write in writes if write.branches == write.table.branches]
    return next((write.values for write in reversed(certain or writes)), table.known(key))


def likeliest(values: Values) -> Any:
    """An option's default, a condition's first branch, a search's first choice."""
    given = (v for v in values if not (isinstance(v, Table) and v.kind is Kind.UNKNOWN))
    value = next(given, None)
    return likeliest(value.choices) if isinstance(value, Search) else value


def plain_dict(table: Table, prefix: str, unknown: list[str], depth: int) -> dict[str, Any]:
    keys = table.names()
    data = {
        key: _data(latest(table, key), prefix + key, unknown, depth)
        for key in keys
        if key != "custom_model"
    }
    return {key: value for key, value in data.items() if value is not ...}


def _data(values: Values, name: str, unknown: list[str], depth: int) -> Any:
    value = likeliest(values) if depth < 10 else None
    if isinstance(value, Constant) and isinstance(value.value, (str, int, float, type(None))):
        return value.value
    if isinstance(value, Table) and value.kind is Kind.DICT:
        return plain_dict(value, f"{name}.", unknown, depth + 1)
    if isinstance(value, Items) and value.exact:
        items = [_data(slot, name, [], depth + 1) for slot in value.slots]
        if not any(item is ... for item in items):
            return items
    unknown.append(name)
    return ...
