"""Runs the Python blocks and the `migrate` commands of every page, in the example project."""

import ast
import shutil
from unittest import mock

import pytest
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from recipes.central_critic import Signs

from migrate.sandbox.settings import load_settings
from rlmodule_rnn import Agent
from tests.support.cli import run, write
from tests.support.docs import (
    GUIDES,
    PAGES,
    assert_output_is,
    blocks,
    commands,
    copy_example,
    run_migrate,
    tiny,
)
from tests.support.idioms import HEADER
from tests.support.old_checkpoints import copy_of
from tests.support.scripts import run_script

#: Blocks that show code before or after a rewrite. Tests below hold them to what `migrate` does.
REWRITES = {
    "docs/reference/ports.md": "class ",
    "docs/reference/rewriting-configs.md": "algo = ",
}
#: test_docs_guide.py and test_export.py run these.
ELSEWHERE = (*GUIDES, "docs/reference/agent.md")


def python_in(page):
    """The blocks to run, and those that show a rewrite."""
    texts = [block.text for block in blocks(page, "python")]
    shown = [text for text in texts if page in REWRITES and REWRITES[page] in text]
    return [text for text in texts if text not in shown], shown


def migrate_commands(page):
    shell = (b for b in blocks(page) if b.language in ("bash", "console", "sh"))
    return [(words, shown) for b in shell for words, shown in commands(b) if words[0] == "migrate"]


@pytest.fixture
def built(local_ray):
    """The algorithms that the code builds, each made small."""
    algos, build = [], AlgorithmConfig.build_algo

    def build_tiny(config, *args, **kwargs):
        algos.append(build(tiny(config), *args, **kwargs))
        return algos[-1]

    with mock.patch.object(AlgorithmConfig, "build_algo", build_tiny):
        yield algos
    for algo in algos:
        algo.stop()


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if p not in ELSEWHERE and (python_in(p)[0] or migrate_commands(p))]
)
def test_page(page, project):
    copy_example(project)
    run("./models")
    if page == "docs/reference/checkpoints.md":
        (project / "trial").mkdir()
        shutil.move(copy_of("2.9.3", "cartpole", project.parent), "trial/checkpoint_000012")
    for words, shown in migrate_commands(page):
        if "--script" in words:  # It is slow, and the guide's test runs it.
            ((same, whole),) = migrate_commands("docs/upgrade-guide.md")
            assert words == same
            assert_output_is(shown, whole)
            continue
        result = run_migrate(words, shown and shown + "...")
        assert "different" not in result.out
        assert "not checked" not in result.out
    write(project, {"page.py": "\n".join(python_in(page)[0]).encode()})
    run_script("page.py")


def test_every_block_is_in_a_language_that_some_test_reads():
    languages = {block.language for page in PAGES for block in blocks(page)}
    assert languages <= {
        "bash",
        "console",
        "diff",
        "python",
        "sh",
        "toml",
        "yaml",
        "text",
        "mermaid",
        "",
    }


def test_the_direct_form(project):
    before, after, _ = python_in("docs/reference/ports.md")[1]
    write(project, {"net.py": f"{HEADER}\n\n{before}"})
    run(".")
    assert (project / "net.py").read_text().endswith("\n" + after)


def test_the_general_form_of_scout(project):
    copy_example(project)
    scout, (*_, general) = project / "models/scout.py", python_in("docs/reference/ports.md")[1]
    run(scout, "--ignore", "M005")
    assert general[general.index("    def setup") :] in scout.read_text()


def test_rewritten_config(project):
    copy_example(project)
    (project / "play.py").unlink()  # Its old calls would ask for an upgraded algorithm.
    before, after = python_in("docs/reference/rewriting-configs.md")[1]
    script = (project / "train.py").read_text()
    write(project, {"train.py": script[: script.index("ModelCatalog.register")] + before})
    run("train.py", "models/scout.py")
    written = ast.unparse(ast.parse((project / "train.py").read_text()))
    assert written.endswith(ast.unparse(ast.parse(after)))


def test_settings_example(project):
    (block,) = blocks("docs/reference/verifying.md", "toml")
    write(project, {"pyproject.toml": block.text})
    assert "envs:Echo" in repr(load_settings(project, None, None, None))


class Game(Signs):
    """Under the names that docs/reference/agent.md gives its agents."""

    def observe(self):
        return dict(zip(("player_1", "player_2"), super().observe().values(), strict=True))

    def step(self, actions):
        obs, _, *rest = super().step({"left": actions["player_1"], "right": actions["player_2"]})
        return obs, dict.fromkeys(obs, 0.0), *rest


def test_acting_for_many_agents(project, built):
    """The one block of docs/reference/agent.md that test_export.py leaves out."""
    (block,) = (
        b.text for b in blocks("docs/reference/agent.md", "python") if "MultiAgentEnv" in b.text
    )
    policies = {"left": "main", "right": "rival"}
    config = PPOConfig().environment(Signs).rl_module(model_config={"fcnet_hiddens": [4]})
    config.multi_agent(policies={"main", "rival"}, policy_mapping_fn=lambda a, *_: policies[a])
    config.build_algo().save(str(project / "game"))
    exec(block, {"Agent": Agent, "game": (game := Game())})
    assert game.steps == 10
