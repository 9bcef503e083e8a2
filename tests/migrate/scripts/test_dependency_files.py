"""Dependency files get this package, and lose only the pins that exclude it."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from migrate.scripts.dependencies.pins import excludes_us
from tests.support.cli import migrate, run, snapshot, write
from tests.support.scripts import HEADER, migrated

TRAIN = HEADER + 'PPO({"env": "CartPole-v1", "num_workers": 0}).save()\n'
FILES = {
    "requirements.txt": (
        """\
        # Training, déjà vu
        -r base.txt
        ray[rllib] == 2.9.3  # the last that worked
        torch==1.13.1+cu117 ; sys_platform == "linux"
        torchvision==0.14.1
        numpy>=1.20
        gymnasium~=0.28.1
        pandas==2.2.3""",
        """\
        # Training, déjà vu
        -r base.txt
        ray[rllib]  # the last that worked
        rlmodule-rnn
        torch ; sys_platform == "linux"
        torchvision
        numpy>=1.20
        gymnasium
        pandas==2.2.3""",
    ),
    "pyproject.toml": (
        """\
        [project]
        requires-python = ">=3.8,<3.10"
        dependencies = [
            "ray[rllib]>=2.9,<2.10",  # RL
            "numpy<3",
        ]
        [project.optional-dependencies]
        gpu = ["torch==1.9"]
        """,
        """\
        [project]
        requires-python = ">=3.10"
        dependencies = [
            "ray[rllib]",  # RL
            "numpy<3",
            "rlmodule-rnn",
        ]
        [project.optional-dependencies]
        gpu = ["torch"]
        """,
    ),
    "poetry/pyproject.toml": (
        """\
        [tool.poetry.dependencies]
        python = "^3.8"
        ray = {extras = ["rllib"], version = "~2.9.0"}  # RL
        gymnasium = "^0.28.1"
        torch = "^2.0"
        """,
        """\
        [tool.poetry.dependencies]
        python = "^3.8"
        ray = {extras = ["rllib"], version = "*"}  # RL
        gymnasium = "*"
        torch = "^2.0"
        rlmodule-rnn = "*"
        """,
    ),
    "setup.cfg": (
        """\
        [options]
        install_requires =
          # RL
          ray[tune,rllib]==2.9.1
          numpy<1.24.0

        [options.extras_require]
        torch = torch==1.9
        """,
        """\
        [options]
        install_requires =
          # RL
          ray[tune,rllib]
          rlmodule-rnn
          numpy

        [options.extras_require]
        torch = torch
        """,
    ),
    "setup.py": (
        "setup(keywords=['ray'], install_requires=['numpy<1.20', 'ray[rllib]==2.9.0'])\n",
        "setup(keywords=['ray'], install_requires=['numpy', 'rlmodule-rnn', 'ray[rllib]'])\n",
    ),
    "environment.yml": (
        """\
        dependencies:
          - python=3.8.12=h12debd9_0
          - pytorch::pytorch=1.10  # GPU
          - scipy
          - pip:
            - "ray[rllib]==2.9.0"
            - tqdm==4.1
        """,
        """\
        dependencies:
          - python>=3.10
          - pytorch::pytorch  # GPU
          - scipy
          - pip:
            - "ray[rllib]"
            - tqdm==4.1
            - rlmodule-rnn
        """,
    ),
    "conda/env.yaml": (
        "dependencies:\n- ray-rllib=2.9\n- python=3.11\n",
        "dependencies:\n- ray-rllib\n- python=3.11\n- pip\n- pip:\n  - rlmodule-rnn\n",
    ),
}
SAVED_AS = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode(),
    "marked": lambda text: text.encode("utf-8-sig"),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", FILES)
def test_file_is_edited_in_place_and_can_be_restored(project, name, saved_as):
    before, after = (SAVED_AS[saved_as](textwrap.dedent(text)) for text in FILES[name])
    migrated(project, {"train.py": TRAIN, name: before})
    assert (project / name).read_bytes() == after
    assert 'written_for="2.9"' in (project / "train.py").read_text()
    assert run("undo", project).status == 0
    assert (project / name).read_bytes() == before


def test_requirements_from_powershell(project):
    migrated(project, {"train.py": TRAIN, "requirements.txt": "ray==1.13.0\r\n".encode("utf-16")})
    assert (project / "requirements.txt").read_text("utf-16") == "ray\nrlmodule-rnn\n"


@pytest.mark.parametrize(
    "files", [{"pyproject.toml": "dependencies = [ray"}, {"requirements.txt": "ray==2.0 --hash=x"}]
)
def test_file_that_cannot_be_edited_is_reported(project, files):
    assert migrated(project, {"train.py": TRAIN, **files}, status=1).codes == ["M406"]
    assert all((project / name).read_text() == text for name, text in files.items())


def test_project_that_does_not_need_this_package_keeps_its_pins(project):
    write(project, {"serve.py": "import ray\n", "requirements.txt": "ray==2.0.0\n"})
    before = snapshot(project)
    assert migrate(project).status == 0
    assert snapshot(project) == before


@given(st.sampled_from(["==", "<", "<=", ">", ">=", "~="]), st.integers(1, 3), st.integers(0, 70))
def test_pin_is_loosened_only_if_no_release_fits_both(operator, major, minor):
    pin = SpecifierSet(f"{operator}{major}.{minor}.0")
    assert excludes_us("ray", pin) != any(f"2.{release}.0" in pin for release in range(53, 99))
