"""No run, however it ends, loses a byte."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.files import store
from tests.support.cli import (
    FIXTURES,
    MODEL,
    edit,
    migrate,
    needs_git,
    only_on_posix,
    run,
    snapshot,
    write,
)

ACCENTED = "# café\n" + MODEL
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: ("# coding: latin-1\n" + text).encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "form feed": lambda text: text.replace("\n\nclass", "\n\f\nclass").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_file_stays_as_it_was_saved(project, form):
    write(project, {"clean.py": ACCENTED, "saved.py": SAVED_AS[form](ACCENTED)})
    (project / "saved.py").chmod(0o750)
    before, mode = snapshot(project), (project / "saved.py").stat().st_mode
    assert migrate(".").status == 0
    assert (project / "saved.py").read_bytes() == SAVED_AS[form](
        (project / "clean.py").read_text("utf-8")
    )
    assert (project / "saved.py").stat().st_mode == mode
    assert run("undo", ".").status == 0
    assert snapshot(project) == before
    assert (project / "saved.py").stat().st_mode == mode


@pytest.mark.parametrize(
    ("content", "code", "line"),
    [
        (b"x = 1\nprint 'old'\n", "M401", 2),
        (b"x = 1\ny = 2\nz = '\xe9'\n", "M401", 3),
        (b"x = '\0'\n", "M401", 1),
        (MODEL.encode("utf-16"), "M401", 1),
        (b"# coding: nonsense\n", "M401", 1),
        (b"#" * 2_000_001, "M402", 1),
        (b"x = " + b"-" * 100_000 + b"1\n", "M402", 1),
        (b"x = 1" + b" + 1" * 400 + b"\n" + MODEL.encode(), "M402", 1),
        (b"x = 1" + b" or 1" * 5000 + b"\n" + MODEL.encode(), "M402", 1),
        (b"x = " + b"'a' " * 2_900 + b"\n" + MODEL.encode(), "M402", 1),
    ],
    ids=range(10),
)
def test_bad_file_is_reported_and_the_others_go_on(project, content, code, line):
    write(project, {"bad.py": content, "good.py": MODEL.replace("Net", "Good")})
    result = migrate(".")
    assert (result.status, result.classes["Good"]) == (1, "ported")
    assert [(f["path"], f["code"], f["line"]) for f in result.json["findings"]] == [
        ("bad.py", code, line)
    ]
    assert (project / "bad.py").read_bytes() == content


def test_deep_file_within_the_limit_is_ported(project):
    write(project, {"net.py": "x = 1" + " + 1" * 140 + "\n" + MODEL})
    assert migrate(".").status == 0


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.integers(0, 200), st.sampled_from(["delete", "repeat", "dedent"])), max_size=3
    )
)
def test_damaged_source_never_crashes_and_undo_restores_it(tmp_path_factory, damage):
    lines = (FIXTURES / "zoo/constructors.py").read_text().splitlines(keepends=True)
    for number, kind in damage:
        line = lines[number % len(lines)]
        lines[number % len(lines)] = {"delete": "", "repeat": line * 2, "dedent": line.lstrip(" ")}[
            kind
        ]
    folder = tmp_path_factory.mktemp("damaged")
    write(folder, {"net.py": "".join(lines)})
    assert migrate(folder).status in (0, 1)
    assert migrate(folder, "--check").json["changed_files"] == []
    run("undo", folder)
    assert list(snapshot(folder).values()) == ["".join(lines).encode()]


@only_on_posix
def test_ignored_places_and_links_out_are_skipped(project, tmp_path):
    skipped = [
        "env/lib/a.py",
        ".hidden/a.py",
        "build/a.py",
        "deep/old_a.py",
        "lib/site-packages/a.py",
        "vendor/a.py",
    ]
    write(project, dict.fromkeys([*skipped, "deep/old_kept.py"], MODEL))
    write(
        project,
        {
            "env/pyvenv.cfg": "",
            ".gitignore": "build/\nold_*\n",
            "deep/.gitignore": "!old_kept.py\n",
        },
    )
    write(tmp_path, {"outside/a.py": MODEL})
    (project / "folder").symlink_to(tmp_path / "outside")
    (project / "file.py").symlink_to(tmp_path / "outside/a.py")
    (project / "loop").symlink_to(project)
    os.mkfifo(project / "pipe.py")
    result = migrate(".", "--exclude", "vendor")
    assert (result.status, result.json["changed_files"], result.codes) == (
        0,
        ["deep/old_kept.py"],
        ["M403"],
    )
    assert (tmp_path / "outside/a.py").read_text() == MODEL
    assert migrate("build").json["changed_files"] == ["build/a.py"]


@needs_git
def test_diff_and_check_write_nothing_and_the_diff_applies(project):
    write(project, {"models/net.py": MODEL})
    before = snapshot(project)
    diff = run(".", "--diff")
    assert (diff.status, run(".", "--check").status) == (0, 1)
    assert snapshot(project) == before
    migrate(".", "--out", "../copy")
    subprocess.run(["git", "apply", "-p0"], input=diff.out.encode(), check=True)
    assert (project / "models/net.py").read_text() == (
        project / "../copy/models/net.py"
    ).read_text()
    assert run(".", "--check").status == 0


def test_out_copies_everything_and_leaves_the_source(project):
    write(project, {"old/net.py": MODEL, "old/data/weights.bin": b"\0\1"})
    before = snapshot(project / "old")
    assert migrate("old", "--out", "new").json["changed_files"] == ["new/net.py"]
    assert snapshot(project / "old") == before
    assert (project / "new/data/weights.bin").read_bytes() == b"\0\1"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "does not exist"),
        (["notes.txt"], "not a Python file"),
        ([".", "--out", "inner"], "is inside"),
        (["old", "--out", "."], "already exists"),
        (["old/net.py", "--out", "new"], "whole folder"),
        ([".", "--check", "--verify"], "write nothing"),
        ([".", "--select", "X1"], "no code"),
        ([".", "--env", "CartPole-v1"], "--verify"),
        (["undo", "."], "Nothing to undo"),
        ([], "PATH"),
    ],
)
def test_bad_command_changes_nothing(project, arguments, words):
    write(project, {"old/net.py": MODEL, "notes.txt": ""})
    before = snapshot(project)
    result = run(*arguments)
    assert result.status == 2
    assert words in result.err
    assert snapshot(project) == before


def test_undo_refuses_to_overwrite_later_edits(project):
    write(project, {"a.py": MODEL, "b.py": MODEL})
    migrate(".")
    edit(project / "b.py", "tanh", "relu")
    before = snapshot(project)
    result = run("undo", ".")
    assert result.status == 2
    assert "b.py" in result.err
    assert snapshot(project) == before
    assert run("undo", "a.py").status == 0
    (project / "b.py").rename(project / "mine.txt")
    assert run("undo", ".").status == 0
    assert [(project / name).read_text() for name in ("a.py", "b.py")] == [MODEL, MODEL]


def test_undo_after_a_mend_and_a_second_run_gives_back_the_mended_class(project):
    write(
        project,
        {
            "net.py": MODEL.replace(
                "action_space, num_outputs, model_config, name)\n",
                "action_space, self.num_outputs, model_config, name)\n",
            )
        },
    )
    assert migrate(".").classes == {"Net": "M106"}
    write(project, {"net.py": MODEL})
    assert migrate(".", "--verify").status == 0
    assert run("undo", ".").status == 0
    assert (project / "net.py").read_text() == MODEL


def test_undo_finds_stores_above_and_below(project):
    write(project, {"one/a.py": MODEL, "two/deep/a.py": MODEL})
    before = snapshot(project)
    migrate("one", "two")
    assert run("undo", "two/deep").status == run("undo", ".").status == 0
    assert snapshot(project) == before


@pytest.mark.parametrize("fail_at", range(1, 7))
def test_failed_write_takes_the_whole_run_back(project, monkeypatch, fail_at):
    write(project, dict.fromkeys(["a.py", "b.py"], MODEL))
    calls, replace = [], os.replace

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == fail_at:
            raise OSError("No space left on device")
        replace(*arguments)

    monkeypatch.setattr(store.os, "replace", failing)
    assert run(".").status == 2
    if fail_at < 6:
        assert [(project / name).read_text() for name in ("a.py", "b.py")] == [MODEL, MODEL]
    assert run(".").status == run("undo", ".").status == 0
    assert list(snapshot(project).values()) == [MODEL.encode()] * 2


@pytest.mark.parametrize("then", ["finish", "undo"])
def test_killed_run_can_be_finished_or_undone(project, tmp_path, then):
    shutil.copytree(FIXTURES / "zoo/family", project / "family")
    before = snapshot(project)
    migrate(".", "--out", tmp_path / "whole")
    dies_after_the_first_source = """
import os, migrate.cli
replace = os.replace
def dying(source, target):
    replace(source, target)
    if str(target).endswith(".py"):
        os._exit(9)
os.replace = dying
migrate.cli.main(["."])
"""
    assert subprocess.run([sys.executable, "-c", dies_after_the_first_source]).returncode == 9
    assert "interrupted" in run(".", "--check").err
    assert run(*(["."] if then == "finish" else ["undo", "."])).status == 0
    assert snapshot(project) == (snapshot(tmp_path / "whole") if then == "finish" else before)


def test_store_of_format_1_opens(project):
    shutil.copytree(FIXTURES / "store_format_1", project, dirs_exist_ok=True)
    assert migrate("verify", ".").status == 0
    assert run("undo", ".").status == 0
    assert (project / "net.py").read_text() == MODEL


@pytest.mark.parametrize(
    ("change", "words"),
    [({"format": 2}, "newer"), ({"files": {"../x.py": []}}, "outside"), ({"files": 3}, "damaged")],
)
def test_unusable_manifest_is_explained(project, change, words):
    write(project, {"net.py": MODEL})
    migrate(".")
    manifest = project / ".migrate/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    result = run("undo", ".")
    assert result.status == 2
    assert words in result.err
