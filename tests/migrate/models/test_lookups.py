"""A model that asks whether it has a member of an RLModule's gets its old answer, or a finding."""

import pytest

from tests.support.cli import MODEL, migrate, write

ASKS = """\
        scale = 2.0 if getattr(self, "inference_only", None) is None else 1.0
        scale += self.config["scale"] if hasattr(self, "config") else 1.0
        try:
            scale *= self.observation_space.shape[0]
        except AttributeError:
            pass
"""


def asking(lines):
    scaled = MODEL.replace("[:, 1:], state", "[:, 1:] * scale, state")
    return scaled.replace("        self._out =", f"{lines}        self._out =")


def test_it_gives_the_same_logits(project):
    write(project, {"net.py": asking(ASKS)})
    assert migrate(".").codes == []
    assert migrate("verify", ".").verdicts["Net"]["status"] == "equivalent"


@pytest.mark.parametrize(
    ("answer", "rest"),
    [
        (
            "getattr(self, 'inference_only', 0)",
            "def deploy(model):\n    model.inference_only = 1\n",
        ),
        ("self.__dict__.get('inference_only', 2)", ""),
        ("scale_of(self)", "def scale_of(model):\n    return 1 + hasattr(model, 'config')\n"),
    ],
)
def test_what_cannot_be_renamed_is_a_finding(project, answer, rest):
    write(project, {"net.py": asking(f"        scale = {answer}\n") + rest})
    assert migrate(".").codes == ["M215"]
