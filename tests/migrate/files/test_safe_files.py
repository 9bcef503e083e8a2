"""No original is lost, whatever else runs and whatever the files are called."""

import subprocess

import pytest

from migrate.files.lock import locked
from tests.support.cli import MODEL, migrate, only_on_posix, run, snapshot, write
from tests.support.scripts import notebook


@pytest.mark.parametrize("held", [".", "a", "a/net.py"])
@pytest.mark.parametrize("command", [["."], ["a"], ["a/net.py"], ["undo", "."]])
def test_second_run_is_refused(project, held, command):
    write(project, {"a/net.py": MODEL})
    before = snapshot(project)
    with locked([(project / held).resolve()]):
        second = run(*command)
    assert (second.status, "Another migrate" in second.err) == (2, True)
    assert snapshot(project) == before
    assert not list(project.rglob(".migrate"))


def test_runs_in_sibling_folders_meet_only_in_a_shared_store(project):
    write(project, {"a/net.py": MODEL, "b/net.py": MODEL, "net.py": MODEL})
    with locked([project / "a"]):
        assert run("b").status == 0
    assert run("net.py").status == 0
    with locked([project / "a"]):
        assert run("b").status == 2


@pytest.mark.parametrize("command", [["."], ["undo", "."]])
def test_temporary_files_of_a_killed_run_are_removed(project, command):
    write(project, {"a/net.py": MODEL, "a/.migrate-notes.tmp": "mine"})
    run(".")
    write(
        project, {f"{place}/.migrate-x_123456.tmp": "" for place in ("a", ".migrate/originals/a")}
    )
    assert run(*command).status == 0
    assert [path.name for path in project.rglob("*.tmp")] == [".migrate-notes.tmp"]


@only_on_posix
@pytest.mark.parametrize("stem", ["n" * 251, "é" * 125], ids=["ascii", "accents"])
def test_longest_names_are_ported_and_restored(project, stem):
    write(project, {f"{stem}{end}.py": f"{MODEL}# {end}\n" for end in "ab"})
    before = snapshot(project)
    assert len(migrate(".").json["changed_files"]) == 2
    assert run("undo", ".").status == 0
    assert snapshot(project) == before


def test_large_file_is_reported_only_if_it_holds_settings(project):
    padding = "#" * 2_100_000
    write(
        project, {"big.yaml": "sgd_minibatch_size: 4\n" + padding, "data.yaml": "a: 1\n" + padding}
    )
    (finding,) = migrate(".").json["findings"]
    assert (finding["path"], "over the limit" in finding["message"]) == ("big.yaml", True)


def test_old_code_in_a_cell_of_unknown_type_is_reported(project):
    cell = {
        "cell_type": "Code",
        "metadata": {},
        "source": ["from ray.rllib.agents.ppo import PPOTrainer"],
    }
    write(project, {"a.ipynb": notebook("x = 1", cell)})
    (finding,) = migrate(".").json["findings"]
    assert (finding["cell"], "unknown type 'Code'" in finding["message"]) == (2, True)


@only_on_posix
def test_control_characters_in_names_do_not_reach_the_terminal(project):
    name = "a\x1b[2J\nb.py"
    write(project, {name: MODEL})
    diff = run(".", "--diff")
    assert "\x1b" not in diff.out + diff.err + run("missing\x1b").err
    assert "a\\x1b[2J\\nb.py" in diff.err
    assert migrate(".", "--check").json["changed_files"] == [name]
    subprocess.run(["git", "apply", "-p0"], input=diff.out, text=True, check=True)
    assert "PortedModule" in (project / name).read_text()
