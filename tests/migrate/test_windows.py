"""What differs on Windows. Elsewhere, these bring about the same conditions."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from migrate.cli import main
from migrate.sandbox import script
from migrate.sandbox.child.job import Job
from migrate.sandbox.process import run_job
from tests.support.cli import MODEL, ROOT, migrate, run, snapshot, write


@pytest.mark.parametrize("arguments", [["."], [".", "--diff"], ["undo", "模型.py"], ["没有"]])
def test_a_name_outside_the_code_page_is_printed_as_escapes(project, arguments):
    write(project, {"模型.py": MODEL})
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    with redirect_stdout(stream), redirect_stderr(stream), pytest.raises(SystemExit):
        main(arguments)
    printed = stream.buffer.getvalue()
    assert b"Traceback" not in printed
    assert any(name.encode("unicode_escape") in printed for name in ("模型", "没有"))


def test_a_read_only_file_is_ported_and_restored_and_stays_so(project):
    write(project, {"net.py": MODEL})
    (project / "net.py").chmod(0o444)
    before = snapshot(project)
    assert migrate(".").json["changed_files"] == ["net.py"]
    assert not (project / "net.py").stat().st_mode & 0o200
    assert run("undo", ".").status == 0
    assert snapshot(project) == before


def test_a_file_that_differs_only_in_case_is_not_the_module(project):
    real = MODEL.replace("class Net", "class Base")
    net = "from base import Base\n\n\nclass Net(Base):\n    pass\n"
    write(project, {"base.py": real, "app/Base.py": "class Base: ...", "app/net.py": net})
    assert migrate(".").classes == {"Base": "ported", "Net": "ported"}


def print_and_exit(job, loader):
    print("损失 → 0")
    os._exit(3)


@pytest.mark.parametrize("python", [None, sys.executable], ids=["own", "legacy"])
def test_the_users_code_may_print_anything(monkeypatch, python):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    result = run_job(Job(f"{__name__}:print_and_exit", python=python))
    assert result == {"error": "the process exited with status 3: 损失 → 0"}


def test_emitted_tests_find_a_port_on_another_drive(project, tmp_path, monkeypatch):
    write(project, {"net.py": MODEL})
    run(".")
    relative = os.path.relpath

    def within_a_drive(path, start=None):
        if Path(start or "").is_relative_to(tmp_path / "D"):
            raise ValueError("path is on mount 'C:', start on mount 'D:'")
        return relative(path, start)

    monkeypatch.setattr(os.path, "relpath", within_a_drive)
    assert run("verify", ".", "--emit-tests", tmp_path / "D").status == 0
    test = tmp_path / "D/test_net_net.py"
    exec(test.read_text("utf-8"), names := {"__file__": str(test)})
    assert names["SEARCH_PATHS"] == [project.resolve()]
    names["test_net_net_matches_its_recording"]()


def test_a_script_gets_its_large_files_where_links_are_not_allowed(project, monkeypatch):
    def refuse(*arguments):
        raise OSError("A required privilege is not held by the client")

    write(project, {"train.py": "", "data.bin": "large", ".venv/pyvenv.cfg": ""})
    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr(script, "_LARGEST_COPY", 2)
    command = script.parse_command(f"py train.py --in {project.resolve() / 'data.bin'}", project)
    with script.script_job(command, "", {}) as job:
        assert Path(job.command[-1]) == Path(job.copy, "data.bin")
        assert Path(job.command[-1]).read_text() == "large"


def test_a_guarded_script_may_write_to_the_null_device(project, tmp_path):
    write(project, {"kept.txt": "kept"})
    code = f"""
import os
from migrate.sandbox.child.write_guard import guard_files
guard_files({str(project.resolve())!r}, {str(tmp_path / "scratch")!r})
open(os.devnull, "w").close()
print("allowed")
open("kept.txt", "w")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout.strip(), "would change" in done.stderr) == ("allowed", True)
    assert (project / "kept.txt").read_text() == "kept"
