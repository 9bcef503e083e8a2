"""Renames result keys: in stop conditions, in Tune's metrics, and in subscripts."""

from __future__ import annotations

import ast
import re

from migrate.configs.results import named_keys, new_keys, result_reads
from migrate.configs.rewrite.script import Script, Scripts
from migrate.configs.trace.record import ResultRead, Trace
from migrate.edit.text import Piece
from migrate.source.collect import grouped
from rlmodule_rnn._old_stack.results import is_gone_result, new_result_key

_PER_EPISODE = re.compile(r"episode_(return_(mean|min|max)|len_mean)$")
#: These were ints, and are floats now.
_COUNTS = re.compile(r"num_(env_steps|episodes)")


def rewrite_results(trace: Trace, scripts: Scripts, is_old: bool) -> None:
    for named in named_keys(trace):
        if named.node is None or is_gone_result(named.key):
            continue
        script, new = scripts[named.source], new_result_key(named.key)
        if isinstance(named.node, ast.Constant):
            script.rename(named.node, named.prefix + new)
        elif isinstance(named.node, ast.keyword):
            span = script.span(named.node)
            if "/" in new:
                script.replace(span, f'**{{"{new}": ', script.kept(named.node.value), "}")
            else:
                script.rename(named.node, new)

    # One line may be given results of several kinds, which must then agree.
    plans = grouped((read.links[-1], (read, new_keys(read))) for read in result_reads(trace))
    for (read, keys), *others in plans.values():
        was_always_there = (
            is_old and isinstance(read.links[-1], ast.Subscript) and _default_of(keys)
        )
        is_changed = keys != list(read.keys) or was_always_there
        if keys is not None and is_changed and all(k == keys for _, k in others):
            if read.links[-1] not in trace.other_reads:
                _rewrite_chain(scripts[read.source], read, keys)


def _default_of(keys: list[str] | None) -> str | None:
    """What the old stack gave until an episode had ended, for a key that the new one leaves out."""
    if keys and keys[-1] in ("num_episodes", "num_episodes_lifetime"):
        return "0"
    return "nan" if keys and _PER_EPISODE.match(keys[-1]) else None


def _key_of(link: ast.Subscript | ast.Call) -> ast.expr:
    return link.slice if isinstance(link, ast.Subscript) else link.args[0]


def _rewrite_chain(script: Script, read: ResultRead, keys: list[str]) -> None:
    first, last = read.links[0], read.links[-1]
    written = [_key_of(link) for link in read.links]
    spelled = [node for node in written if isinstance(node, ast.Constant)]
    computed = {k: n for k, n in zip(read.keys, written, strict=True) if n not in spelled}
    is_editable = (
        spelled
        and len(computed) + len(spelled) == len(written)
        and computed.keys() <= set(keys)
        and all(getattr(getattr(link, "func", None), "attr", "get") == "get" for link in read.links)
    )
    if not is_editable:
        return
    if read.start.flat:
        script.rename(spelled[0], keys[0])
        return
    base = first.value if isinstance(first, ast.Subscript) else getattr(first.func, "value", first)
    is_lenient = any(isinstance(link, ast.Call) for link in read.links[:-1])
    is_read = isinstance(last, ast.Subscript) and isinstance(last.ctx, ast.Load)
    pieces: list[Piece] = [script.kept(base)]
    for key in keys:
        text = script.kept(computed[key]) if key in computed else script.quoted(key, spelled[0])
        if key is not keys[-1]:
            pieces += [".get(", text, ", {})"] if is_lenient else ["[", text, "]"]
        elif isinstance(last, ast.Call):
            defaults = (piece for given in last.args[1:] for piece in (", ", script.kept(given)))
            pieces += [".get(", text, *defaults, ")"]
        elif (default := _default_of(keys)) and is_read:
            default = f"float({script.quoted('nan', spelled[0])})" if default == "nan" else default
            pieces += [".get(", text, f", {default})"]
        else:
            pieces += ["[", text, "]"]
    if script.span(base)[0] != script.span(last)[0]:
        pieces[:1] = ["(", pieces[0], ")"]
    if keys and _COUNTS.match(keys[-1]) and is_read:
        pieces = ["int(", *pieces, ")"]
    script.set(last, *pieces)
