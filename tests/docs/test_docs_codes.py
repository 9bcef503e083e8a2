"""Each code's "before" gets that code and its "after" does not."""

import pytest

from migrate.codes import RULES, Level
from tests.support import snippets
from tests.support.cli import MODEL, migrate, run, write
from tests.support.scripts import notebook

REWRITES = [code for code, rule in RULES.items() if rule.level is Level.REWRITE]
FINDINGS = [code for code in RULES if code[0] == "M" and code not in REWRITES]
#: The other two are not about a class. test_docs_troubleshooting.py and test_doctor.py have them.
DIAGNOSES = [code for code in RULES if code[0] == "D" and code not in ("D201", "D203")]


def lay_out(project, code, snippet):
    files = snippets.files(snippet)
    if code == "M402":
        files["table.py"] += "#" * 3_000_000
    if code == "M403":
        write(project.parent, {"common/models/net.py": MODEL})
        (project / "models").symlink_to("../common/models")
    for name in [name for name in files if name.endswith(".ipynb")]:
        files[name] = notebook("from ray.rllib.agents.ppo import PPOTrainer", files[name])
    write(project, files)


@pytest.mark.parametrize("code", FINDINGS)
def test_finding(project, code):
    rule = RULES[code]
    lay_out(project, code, rule.before)
    assert code in migrate(*snippets.arguments(rule.before)).codes

    if not rule.after.startswith("# Run:"):
        lay_out(project, code, rule.after)
    result = migrate(*snippets.arguments(rule.after))
    assert result.status == 0, result.json["findings"]
    # Upgrading at run time is right, and the note about it stays.
    assert (code in result.codes) == (code == "M520")


@pytest.mark.parametrize("code", REWRITES)
def test_rewrite(project, code):
    def makes_the_after(*flags):
        lay_out(project, code, RULES[code].before)
        migrate(".", *flags)
        name, *_ = snippets.files(RULES[code].before)
        lines = snippets.statements if name.endswith(".py") else str.splitlines
        written = {f"# {name}", *lines((project / name).read_text())}
        run("undo", ".")
        return [line for line in lines(RULES[code].after) if line not in written]

    assert makes_the_after() == []
    assert makes_the_after("--ignore", code) != []


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    """(code, "before" or "after") -> the codes that the doctor gives it."""
    folder = tmp_path_factory.mktemp("examples")
    mask = "Dict(action_mask=MultiBinary(3), x=Box(-1, 1, (4,)))"
    spaces = {"D110": "Box(0, 255, (4,), 'uint8')", "D112": mask, "D113": mask}
    settings, names, seen = ["[tool.migrate.classes]"], {}, {}
    for code in DIAGNOSES:
        for side in ("before", "after"):
            text = snippets.completed(getattr(RULES[code], side))
            space = spaces.get(code, "Box(-1, 1, (4,))")
            name = names[code, side] = seen.setdefault((text, space, code == "D202"), code + side)
            if name == code + side:
                write(folder, {f"{name}.py": text.replace("class Net", f"class {name}")})
                settings += [
                    f'{name} = {{observation-space = "{space}", action-space = "Discrete(3)"}}'
                ]
    write(folder, {"pyproject.toml": "\n".join(settings)})
    migrate(*folder.glob("D202*.py"))
    found = {one["name"]: one for one in migrate("doctor", folder).json["examined"]}
    return {key: found[name] for key, name in names.items()}


@pytest.mark.parametrize("code", DIAGNOSES)
@pytest.mark.slow
def test_diagnosis(diagnosed, code):
    assert code in diagnosed[code, "before"]["codes"]
    after = diagnosed[code, "after"]
    assert (after["status"], code in after["codes"]) == ("healthy", False), after


def test_explain_prints_the_text_of_the_docs():
    for code, rule in RULES.items():
        assert run("explain", code).out == rule.explanation + "\n"
