"""Edits land on their code however it is laid out, and no comment is lost with an import."""

import ast
import re
import runpy
from pathlib import Path

import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.edit.editor import Editor
from migrate.edit.import_lines import with_imports
from migrate.edit.imports import ImportPlan
from migrate.source.index import Project
from tests.support.cli import MODEL, migrate, write

PATH = Path("script.py").absolute()
#: Ways to import two names, with a place for a comment at each `@`.
LAYOUTS = [
    "from os import {0}, {1}@",
    "from os import (@\n    {0},@\n    {1},@\n)@",
    "from os import {0}; from os import {1}@",
    "from os import ({0},@\n    {1}); x = '#'@",
    "if True:@\n    from os import {0}@\n\n    from os import {1}@",
    "if True: from os import {0}, {1}@",
    "try:@\n    from os import {0}, {1}@\nexcept ImportError:@\n    x = '#'@",
]
PAIRS = [("sep", "name"), ("getcwd", "linesep"), ("curdir", "pardir")]
NAMES = {name for pair in PAIRS for name in pair}


def planned(text):
    project = Project([PATH], contents={PATH: text.encode()})
    return Editor(project[PATH]), ImportPlan(project, project[PATH])


@settings(max_examples=300)
@given(
    layouts=st.tuples(*[st.sampled_from(LAYOUTS)] * len(PAIRS)),
    gap=st.sampled_from(["\n", "\n\n", "\n\n@\n"]),
    dropped=st.sets(st.sampled_from(sorted(NAMES))),
    end=st.sampled_from(["", "\n"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    joins=st.booleans(),
)
def test_only_the_planned_imports_change(layouts, gap, dropped, end, newline, joins):
    text = gap.join(layout.format(*pair) for layout, pair in zip(layouts, PAIRS, strict=True))
    text = re.sub("@", lambda at: f"  # note {at.start()}", text + end).replace("\n", newline)
    editor, plan = planned(text)
    plan.dropped = {binding for binding in editor.source.imports if binding.name in dropped}
    plan.name_for("os", "extsep", 99)
    plan.insert_before(None)
    new = with_imports(editor, plan, join_before=99 * joins).decode()
    exec(new, namespace := {})
    assert namespace.keys() - {"__builtins__", "x"} == (NAMES - dropped) | {"extsep"}
    assert sorted(re.findall(r"# note \d+", new)) == sorted(re.findall(r"# note \d+", text))
    assert newline not in text or new.count("\n") == new.count(newline)


@pytest.mark.parametrize(
    ("header", "spelling", "is_added"),
    [
        ("from ray import tune", "tune", False),
        ("try:\n    from ray import tune\nexcept ImportError:\n    raise", "tune", False),
        ("if TYPE_CHECKING:\n    from ray import tune", "tune", True),
        ("def other():\n    from ray import tune", "tune", True),
        ("tune = 440", "rllib_tune", True),
    ],
)
def test_a_name_is_imported_unless_it_is_there_with_that_meaning(header, spelling, is_added):
    _, plan = planned(f"{header}\nprint()\n")
    assert plan.name_for("ray", "tune", header.count("\n") + 2) == spelling
    assert bool(plan.added) == is_added


@pytest.mark.parametrize(
    "string",
    [
        'f"""é {a.b}\n  {a.b:>{c}} é {(a.b)!r}\n{\nc.d} {{e}} {f"{c}"}"""',
        '(f"{a.b}"\n  rf"""\n é {c[0]}""")',
        'f"{a.b} \\\n  {c}"',
    ],
)
def test_code_inside_a_string_of_several_lines_is_found(string):
    editor, _ = planned(f"if 'é':\n    x = 'é', {string}\n")
    nodes = [n for n in ast.walk(editor.source.tree) if isinstance(n, (ast.Name, ast.Attribute))]
    assert len(nodes) > 3
    assert [editor.code(node) for node in nodes] == list(map(ast.unparse, nodes))


def test_a_member_is_renamed_inside_a_string_of_several_lines(project):
    lines = 'self.config = 7\n        self.text = f"""é\n{self.config} é {self.config + 1}"""'
    write(
        project, {"net.py": MODEL.replace("self.head =", f"{lines}\n        self.head =").encode()}
    )
    assert migrate(".").classes == {"Net": "ported"}
    net = runpy.run_path("net.py")["Net"]
    module = net(observation_space=spaces.Box(0, 1, (2,)), action_space=spaces.Discrete(2))
    assert module.text == "é\n7 é 8"
