"""Equal outputs are "equivalent" only on the user's spaces, with every branch that data can reach."""

import pytest

from tests.support.cli import MODEL, migrate, write

FORWARD = "        self._out ="


def verdict(project, lines, *flags):
    write(project, {"net.py": MODEL.replace(FORWARD, lines + FORWARD)})
    migrate(".")
    return migrate("verify", ".", *flags).verdicts["Net"]


def test_made_up_spaces_are_only_plausible(project):
    found = verdict(project, "")
    assert (found["status"], found["verdict"]) == ("equivalent", "plausible")
    assert "--script" in found["doubts"][0]


@pytest.mark.parametrize(
    ("test", "label"),
    [
        ("x.abs().max() > 50", "plausible"),
        ("x.dim() == 3", "equivalent"),
        ("isinstance(x, dict) or self.name == 'other'", "equivalent"),
    ],
)
def test_a_branch_that_never_ran(project, test, label):
    lines = f"        x = input_dict['obs']\n        if {test}:\n            x.mul_(2)\n"
    assert verdict(project, lines, "--env", "CartPole-v1")["verdict"] == label
