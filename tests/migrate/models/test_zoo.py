"""Every idiom under fixtures/zoo is ported, and equals its legacy class on the real old stack."""

import ast
import subprocess
import sys

import pytest

from tests.support.cli import FIXTURES, migrate, snapshot

SOURCES = sorted((FIXTURES / "zoo").rglob("*.py"))
MIXINS = {"Remembering", "Bystander", "Configured"}
CLASSES = [
    node.name
    for path in SOURCES
    for node in ast.parse(path.read_text()).body
    if isinstance(node, ast.ClassDef) and node.name not in MIXINS
]


@pytest.fixture(scope="module")
def verdicts(zoo):
    return migrate("verify", zoo).verdicts


@pytest.mark.parametrize("name", CLASSES)
def test_port_is_equivalent(verdicts, name):
    assert (verdicts[name]["status"], verdicts[name]["reasons"]) == ("equivalent", [])
    assert verdicts[name]["problems"] == []


def test_report_says_where_the_legacy_model_trained_wrongly(verdicts):
    noted = {name for name, v in verdicts.items() if any("own rollouts" in n for n in v["notes"])}
    assert noted - {"ClearsOnAFlag"} == {
        "TimeMajor",
        "StartsSilent",
        "ForgetsOnSequences",
        "DummyState",
        "FromRay08",
        "FirstRowOnly",
        "KeepsALog",
    }


def test_abstract_base_is_checked_through_its_subclasses(verdicts):
    assert verdicts["Trunk"]["notes"] == ["Abstract, so checked only through Leaf, ScaledLeaf."]


def test_second_run_changes_nothing(zoo):
    before = snapshot(zoo)
    again = migrate(zoo)
    assert again.status == 0
    assert set(again.classes.values()) == {"already ported"}
    assert snapshot(zoo) == before


def test_no_comment_or_docstring_is_lost(zoo):
    for path in SOURCES:
        text = (zoo / path.relative_to(FIXTURES / "zoo")).read_text()
        for line in path.read_text().splitlines():
            for mark in ("# ", '"""'):
                assert mark not in line or line[line.index(mark) :] in text


def test_ports_import_without_the_old_stack(zoo):
    modules = [".".join(p.relative_to(FIXTURES / "zoo").with_suffix("").parts) for p in SOURCES]
    script = f"""
import builtins, importlib, re
real = builtins.__import__
def guarded(name, globals=None, *args, **kwargs):
    ours = not (globals or {{}}).get("__name__", "ray").startswith("ray")
    old = re.match(r"gym$|gym\\.|ray.rllib.(models|agents|evaluation|policy(?!.sample_batch))", name)
    assert not (ours and old), name
    return real(name, globals, *args, **kwargs)
builtins.__import__ = guarded
for module in {modules}:
    importlib.import_module(module)
"""
    subprocess.run([sys.executable, "-B", "-c", script], cwd=zoo, check=True)
