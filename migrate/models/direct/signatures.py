"""`forward` and `value_function` get RLlib's names, arguments and annotations."""

from __future__ import annotations

import re
from itertools import dropwhile

import libcst as cst

from migrate.edit.layout import bracketed, fits
from migrate.models.analysis.names import STATE_METHOD
from migrate.models.direct.caches import EMBEDDINGS
from migrate.models.direct.comments import lost_comments
from migrate.models.direct.hierarchy import Hierarchy, Method
from migrate.models.direct.tree import code, only

#: The start of an argument's description, in the styles of Google, NumPy and Sphinx.
_ENTRY = r"(?m)^([ \t]*(?::(?:param|type) (?:\S+ )?)?)({})(?: \([^:\n]*\))?(?= ?:| --? )"
_RETURNS = re.compile(r"^[ \t]*(:r(eturns?|type)|(Returns?|Outputs?|Yields)\b)|\Z", re.MULTILINE)
_OF_FORWARD = re.compile(
    r"input_dict|seq_lens|obs_flat|forward_rnn|(?m:^\s*(:return|Returns?:?\s*$|Returns?:))"
)


def apply(hierarchy: Hierarchy) -> None:
    hierarchy.remove("_forward", "compute_values")
    for method in hierarchy.methods("forward"):
        columns = ("batch", "batch[Columns.STATE_IN]", "batch[Columns.SEQ_LENS]")
        rename_in_docstring(method, dict(zip(method.parameters, columns, strict=True)))
        _note_in_docstring(
            method, _OF_FORWARD, "takes RLlib's batch, and returns a dict of columns"
        )
        if _is_annotated(method):
            any_ = method.owner.use("typing", "Any")
            batch = f"dict[str, {any_}]"
            set_signature(method, "_forward", [f"batch: {batch}", f"**kwargs: {any_}"], batch)
        else:
            set_signature(method, "_forward", ["batch", "**kwargs"])
    for method in hierarchy.methods("value_function"):
        if method.tree.uses(EMBEDDINGS):
            own = f"self._forward(batch)[{method.owner.column('EMBEDDINGS')}]"
            method.prepend(f"if {EMBEDDINGS} is None:\n    {EMBEDDINGS} = {own}\n")
        if returns := method.node.returns:
            any_ = method.owner.use("typing", "Any")
            parameters = [f"batch: dict[str, {any_}]", f"{EMBEDDINGS}: {any_} = None"]
            set_signature(method, "compute_values", parameters, code(returns.annotation))
        else:
            set_signature(method, "compute_values", ["batch", f"{EMBEDDINGS}=None"])
    for method in hierarchy.methods(STATE_METHOD):
        if returns := method.node.returns:
            item = re.fullmatch(r"(?:\w+\.)?[Ll]ist\[([\w.]+)\]", code(returns.annotation))
            inner = item[1] if item else method.owner.use("typing", "Any")
            set_signature(method, STATE_METHOD, [], f"dict[str, {inner}]")


def _note_in_docstring(method: Method, outdated: re.Pattern[str], now: str) -> None:
    """For text that describes the old method in ways that cannot be renamed."""
    body = method.node.body.body
    text = only(body[0]).value if len(method.statements) < len(body) else None
    if isinstance(text, cst.SimpleString) and len(text.quote) == 3 and outdated.search(text.value):
        indent = method.owner.indent * (
            method.column_of(body[0]) // len(method.owner.indent.expandtabs(4))
        )
        end = method.owner.newline
        note = f"{end}{end}{indent}Ported: this {now}.{end}{indent}"
        method.edit(
            {text: text.with_changes(value=f"{text.value[:-3].rstrip()}{note}{text.quote}")}
        )


def _is_annotated(method: Method) -> bool:
    return bool(method.node.returns or any(param.annotation for param in method.node.params.params))


def rename_in_docstring(method: Method, names: dict[str, str]) -> None:
    """An entry that describes an argument comes to name where its value is, without a type."""
    body = method.node.body.body
    if not names or len(method.statements) == len(body):
        return
    text = only(body[0]).value
    if isinstance(text, cst.SimpleString):
        entry = _ENTRY.format("|".join(names))
        end = next(_RETURNS.finditer(text.value)).start()
        renamed = re.sub(entry, lambda match: match[1] + names[match[2]], text.value[:end])
        renamed += text.value[end:]
        method.edit({text: text.with_changes(value=renamed)} if renamed != text.value else {})


def set_signature(method: Method, name: str, parameters: list[str], returns: str = "") -> None:
    indent, old = method.owner.indent, method.node
    items, closing = ["self", *parameters], f") -> {returns}:" if returns else "):"
    start, inner = method.column_of(old), ", ".join(items)
    text = bracketed(f"def {name}(", items, closing, start, indent)
    if text.startswith(f"def {name}(\n") and fits(inner, start + len(indent)):
        text = f"def {name}(\n{indent}{inner}\n{closing}"
    header = cst.ensure_type(cst.parse_statement(f"{text} ..."), cst.FunctionDef)
    new = header.with_changes(decorators=old.decorators)
    bare = old.with_changes(body=header.body, leading_lines=[], lines_after_decorators=[])
    first, *rest = old.body.body
    above = list(dropwhile(lambda line: not line.comment, getattr(first, "leading_lines", ())))
    is_block = isinstance(old.body, cst.IndentedBlock)
    body = [first.with_changes(leading_lines=above) if is_block else first, *rest]
    method.replace(
        new.with_changes(
            body=old.body.with_changes(body=body),
            leading_lines=[*old.leading_lines, *lost_comments([bare], [new])],
            lines_after_decorators=old.lines_after_decorators,
        )
    )
