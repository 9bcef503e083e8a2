"""What a stranger downloads. `make test-installs` installs and runs it."""

import email
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest
import yaml
from packaging.requirements import Requirement

from migrate.files.data import read_mapping
from tests.support.cli import ROOT, run
from tests.support.docs import copy_example

PACKAGES = ("migrate", "rlmodule_rnn")


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    return folder


def test_wheel_has_every_file_of_the_packages_and_no_other(dist):
    with zipfile.ZipFile(*dist.glob("*.whl")) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
        (metadata,) = (wheel.read(name) for name in wheel.namelist() if name.endswith("/METADATA"))
    files = [p for name in PACKAGES for p in (ROOT / name).rglob("*") if p.is_file()]
    assert names == {p.relative_to(ROOT).as_posix() for p in files if p.suffix != ".pyc"}
    assert {"rlmodule_rnn/_old_stack/old_settings.toml", "migrate/py.typed"} <= names
    assert email.message_from_bytes(metadata)["License-Expression"] == "MIT"


def test_the_hooks_wheel_asks_for_nothing_heavy_and_for_all_that_rewriting_imports(tmp_path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    (setting,) = (x.removeprefix("--config-settings=") for x in hook["additional_dependencies"])
    command = [sys.executable, "-m", "build", "-nxw", "-C", setting, "--outdir", tmp_path, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        (metadata,) = (wheel.read(name) for name in wheel.namelist() if name.endswith("/METADATA"))
    asked = list(map(Requirement, email.message_from_bytes(metadata).get_all("Requires-Dist")))
    left_out = {x.name for x in asked if "extra" in str(x.marker)}
    assert {"ray", "torch", "numpy"} <= left_out

    # Without them, a project fails the check until it is migrated.
    copy_example(project := tmp_path / "project")
    hidden = [{"dm-tree": "tree", "pillow": "PIL"}.get(name, name) for name in left_out]
    code = f"import sys; sys.modules.update(dict.fromkeys({hidden}))"
    check = [sys.executable, "-c", f"{code}; import migrate.cli; migrate.cli.main()"]
    assert subprocess.run([*check, project, "--check"], capture_output=True).returncode == 1
    gone = "from ray.rllib.agents import with_common_config  # migrate: ignore[M209]\n"
    (project / "unused.py").write_text(f"{gone}\nCONFIG = with_common_config({{}})\n")
    assert run(project).status == 0
    assert subprocess.run([*check, project, "--check"], capture_output=True).returncode == 0


def test_sdist_can_run_the_tests_and_has_no_environment(dist):
    with tarfile.open(*dist.glob("*.tar.gz")) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert {
        "LICENSE",
        "Makefile",
        "build_backend.py",
        "examples/loopback.py",
        "docs/installing.md",
    } <= names
    assert "tests/fixtures/store_format_1/.migrate/manifest.json" in names
    assert not [name for name in names if re.match(r"\.venv|\.git/|.*\.pyc$", name)]


def test_the_oldest_versions_are_those_that_the_docs_state():
    project = read_mapping(ROOT / "pyproject.toml")["project"]
    bounds = dict(re.findall(r"(ray|torch)[][a-z]*>=([\d.]+)", " ".join(project["dependencies"])))
    python = project["requires-python"].removeprefix(">=")
    page = (ROOT / "docs/installing.md").read_text()
    for name, version in (("Python", python), ("Ray", bounds["ray"]), ("torch", bounds["torch"])):
        assert f"| {name} | {version} " in page
    workflow = yaml.safe_load((ROOT / ".github/workflows/ci.yml").read_text())
    jobs = {j["command"]: j["python"] for j in workflow["jobs"]["check"]["strategy"]["matrix"]["include"]}  # fmt: skip
    assert (jobs["make test-oldest"], ".ci/run" in jobs) == (python, True)
