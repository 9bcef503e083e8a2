"""Reads the pages' blocks, and runs their commands in this process."""

import re
import shlex
import shutil
from dataclasses import dataclass

from ray.rllib.algorithms.ppo import PPOConfig, PPOTorchPolicy

from tests.support.cli import ROOT, run

PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
#: The pages that a reader follows from top to bottom.
GUIDES = ("docs/upgrade-guide.md", "docs/old-weights.md", "docs/train.md", "docs/serve.md")
_BLOCK = re.compile(r"(<!-- generated: .*?<!-- end -->)|^```(\w*)\n(.*?)^```", re.S | re.M)
#: Measured numbers, Ray's version, and line numbers, which depend on the version of ruff.
_MAY_DIFFER = re.compile(
    r"\b\d+(?:\.\d+)+\b|(?<=largest error )\S+|(?<=\.py:)\d+|\d+(?= real steps| steps;)"
)


@dataclass
class Block:
    language: str
    text: str


def blocks(page, language=None):
    """Those that a person wrote. The generated ones are tested where they come from."""
    found = [Block(m[2], m[3]) for m in _BLOCK.finditer(PAGES[page]) if not m[1]]
    return [block for block in found if language in (None, block.language)]


def table(page, heading):
    """The rows of the first table after the heading, as lists of cells."""
    text = PAGES[page].partition(f"# {heading}\n")[2]
    rows = re.search(r"(^\|.*\n)+", text, re.M)[0].splitlines()[2:]
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]


def commands(block):
    """(words, the output shown or None) of each command in a shell or console block."""
    if block.language == "console":
        parts = [part.partition("\n") for part in re.split(r"^\$ ", block.text, flags=re.M)[1:]]
        return [(shlex.split(line, comments=True), shown) for line, _, shown in parts]
    lines = re.split(r"\n|&&", block.text.replace("\\\n", ""))
    return [(words, None) for line in lines if (words := shlex.split(line, comments=True))]


def assert_output_is(shown, real):
    """A line "..." stands for any lines."""

    def pattern(line):
        if line.strip() == "...":
            return r"(?:.*\n)*?"
        return r"[\d.e-]+".join(map(re.escape, _MAY_DIFFER.split(line))) + "\n"

    expected = "".join(map(pattern, shown.strip("\n").splitlines()))
    assert re.fullmatch(expected, real.strip("\n") + "\n"), f"The real output is:\n{real}"


def copy_example(folder):
    shutil.copytree(ROOT / "examples/legacy_project", folder, dirs_exist_ok=True)


def run_migrate(words, shown=None):
    result = run(*words[1:])
    assert result.status in (0, 1), result.err
    if shown:
        assert_output_is(shown, result.out)
    return result


def code_in(cell):
    return re.findall(r"`([^`]+)`", cell)


def tiny(config):
    """One short iteration in this process shows that the lines work."""
    config.env_runners(num_env_runners=0, rollout_fragment_length="auto").learners(num_learners=0)
    config.evaluation(evaluation_num_env_runners=0)
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=0)
    config.training(train_batch_size_per_learner=64).debugging(seed=0)
    if hasattr(config, "num_steps_sampled_before_learning_starts"):
        config.training(num_steps_sampled_before_learning_starts=22)
        config.reporting(min_sample_timesteps_per_iteration=24)
    elif config.minibatch_size:
        config.training(minibatch_size=64, num_epochs=1)
    return config


def old_policy(model, obs_space, action_space, **model_config):
    """PPO's policy on the real old stack, which runs its dummy batches when it is built."""
    config = PPOConfig().api_stack(
        enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
    )
    config.training(model={"custom_model": model, **model_config})
    return PPOTorchPolicy(obs_space, action_space, config.to_dict())
