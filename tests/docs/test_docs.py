"""The docs cover every command, option and public name, and what they point to exists."""

import dataclasses
import re

import pytest
import typer
import yaml

import rlmodule_rnn
from migrate import cli, testing
from migrate.codes import RULES
from migrate.sandbox.settings import _KEYS
from rlmodule_rnn import parts, policies, ported, upgrade
from tests.support.cli import ROOT
from tests.support.docs import PAGES, blocks, commands

EVERYTHING = "\n".join(PAGES.values())
COMMANDS = {
    "": typer.main.get_command(cli.port_app),
    **typer.main.get_command(cli.other_app).commands,
}
PAGE_OF_COMMAND = {
    "verify": "docs/reference/verifying.md",
    "checkpoint": "docs/reference/checkpoints.md",
    "doctor": "docs/reference/doctor.md",
}


def undocumented(names, text):
    """Those that stand in no piece of inline code."""
    inline = " ".join(
        re.findall(r"`([^`\n]+)`", re.sub(r"^```.*?^```", "", text, flags=re.S | re.M))
    )
    return [name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", inline)]


def flags_of(command):
    return {flag for option in COMMANDS[command].params for flag in option.opts if flag[0] == "-"}


@pytest.mark.parametrize("command", COMMANDS)
def test_command_and_its_flags_are_documented(command):
    page = PAGES[PAGE_OF_COMMAND.get(command, "docs/reference/migrate.md")]
    assert f"migrate {command}" in page
    shared = {"--format", "--exclude"} if command else {"--version"}
    assert undocumented(shared, EVERYTHING) == []
    assert undocumented(flags_of(command) - shared, page) == []
    assert f"migrate {command}" in COMMANDS[""].help


@pytest.mark.parametrize("package", [rlmodule_rnn, parts, policies, ported, upgrade, testing])
def test_public_names_are_documented(package):
    assert undocumented(package.__all__, EVERYTHING) == []


def test_options_and_settings_are_documented():
    for name in (name for name in rlmodule_rnn.__all__ if name.startswith("recurrent_")):
        options = getattr(rlmodule_rnn, name)().module_class.options_class
        names = [field.name for field in dataclasses.fields(options)]
        assert undocumented(names, PAGES["docs/reference/specs.md"]) == []
    keys = [key.replace("_", "-") for key in _KEYS]
    assert undocumented(keys, PAGES["docs/reference/verifying.md"]) == []


def test_every_code_is_documented_and_every_documented_code_exists():
    assert {code.lower() for code in RULES} <= anchors("docs/codes.md")
    assert set(re.findall(r"\b[MD]\d{3}\b", EVERYTHING)) <= RULES.keys()
    assert {rule.recipe_page for rule in RULES.values() if rule.recipe} <= PAGES.keys()


def prose(page):
    return re.sub(r"^```.*?^```", "", PAGES[page], flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them of headings, and those that are written out."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    slugs = {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r'<a id="(.*?)">', PAGES[page]))


def links(page):
    for target in re.findall(r"\]\((?!https://)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        file = (ROOT / page).parent / path if path else ROOT / page
        yield file.resolve().relative_to(ROOT).as_posix(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors(page):
    for path, anchor in links(page):
        assert (ROOT / path).exists(), path
        assert not anchor or anchor in anchors(path), f"{path}#{anchor}"


def test_readme_leads_to_every_page():
    """`make lint` holds the site's navigation to the same."""
    unlisted = PAGES.keys() - {path for path, _ in links("README.md")}
    assert {page for page in unlisted if "/api/" not in page} == {"README.md", "docs/index.md"}


@pytest.mark.parametrize("package", [rlmodule_rnn, parts, policies, ported, upgrade, testing])
def test_the_api_reference_has_a_docstring_for_each_name(package):
    (page,) = (text for text in PAGES.values() if f"::: {package.__name__}\n" in text)
    for name in package.__all__:
        value = getattr(package, name)
        assert "members:" not in page or f"- {name}\n" in page
        assert value.__doc__ or value.__name__ != name, name  # An alias has none of its own.


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_sentences_have_real_flags(page):
    for words in map(str.split, re.findall(r"`migrate ([^`]+)`", prose(page))):
        known = flags_of(words[0] if words[0] in COMMANDS else "") | {"--help"}
        assert {word for word in words if word.startswith("--")} <= known, words


@pytest.mark.parametrize("page", PAGES)
def test_commands_that_are_too_long_to_run_name_real_things(page):
    """Installs, make's targets and benchmarks. test_docs_code.py runs `migrate`."""
    shell = [c for b in blocks(page) if b.language in ("sh", "bash") for c, _ in commands(b)]
    inline = [line.split() for line in re.findall(r"`((?:make|python|pip) [^`]+)`", prose(page))]
    for program, *words in shell + inline:
        if program == "make":
            assert re.search(rf"^{words[0]}:", (ROOT / "Makefile").read_text(), re.M), words
        elif program == "pip":
            extras = ",".join(re.findall(r"\[(.*)\]", " ".join(words))).split(",")
            project = (ROOT / "pyproject.toml").read_text()
            assert all(f"\n{extra} = [" in project for extra in extras if extra), words
        elif program == "python" and words[:2] == ["-m", "recipes"]:
            assert (ROOT / f"examples/recipes/{words[2]}.py").exists()
        elif program == "python" and "/" in words[0]:
            script = (ROOT / words[0]).read_text()
            assert all(f'"{word}"' in script for word in words if word.startswith("--")), words
        else:
            assert program in ("cd", "migrate", "python"), f"Nothing checks `{program}`."


def test_pre_commit_example_names_the_hook():
    (block,) = blocks("docs/pre-commit.md", "yaml")
    (shown,) = yaml.safe_load(block.text)["repos"][0]["hooks"]
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert shown["id"] in [hook["id"] for hook in hooks]


def test_architecture_names_real_files():
    paths = {
        path.relative_to(ROOT).as_posix() + "/" * path.is_dir()
        for folder in ("docs", "examples", "migrate", "rlmodule_rnn", "tests")
        for path in [ROOT / folder, *(ROOT / folder).rglob("*")]
    } | {path.name for path in ROOT.iterdir()}
    for name in re.findall(r"`(\w[\w/]*(?:\.py|\.toml|/))`", PAGES["docs/architecture.md"]):
        assert any(f"/{path}".endswith(f"/{name}") for path in paths), name
