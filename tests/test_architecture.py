"""Imports point one way, and rewriting stays light."""

import ast
import subprocess
import sys

from tests.support.cli import MODEL, ROOT, write


def modules_after(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print('\\n', *sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return {name.partition(".")[0] for name in result.stdout.splitlines()[-1].split()}


def test_rewriting_imports_neither_torch_nor_ray_and_runs_no_user_code(project):
    write(project, {"net.py": "open('ran', 'w')\n" + MODEL})
    loaded = modules_after("import migrate.cli; migrate.cli.main(['.'])")
    assert "libcst" in loaded
    assert not loaded & {"torch", "ray", "gymnasium", "numpy"}
    assert not (project / "ran").exists()


def test_library_does_not_import_the_codemod():
    imported = {
        name.partition(".")[0]
        for path in (ROOT / "rlmodule_rnn").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, (ast.Import, ast.ImportFrom))
        for name in [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
    }
    assert "torch" in imported
    assert not imported & {"migrate", "libcst"}


def test_all_three_commands_are_one_program():
    folder = sys.executable.rpartition("/")[0]
    commands = [
        [f"{folder}/migrate"],
        [f"{folder}/rlmodule-migrate"],
        [sys.executable, "-m", "migrate"],
    ]
    outputs = {subprocess.check_output([*command, "--help"]) for command in commands}
    assert len(outputs) == 1
    assert b"migrate verify" in outputs.pop()
