"""Tells by its words which code can have to do with configs, so that the rest is not traced."""

from __future__ import annotations

import ast
import re
import sys
from functools import lru_cache

from migrate.source.file import Source
from migrate.source.index import Project
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn.algorithms import REMOVED, UPGRADED

_ALGORITHMS = [*UPGRADED, *REMOVED, "Impala", "QMix", "Apex", "ApexDQN"]
#: Code that makes a config, or hands one over.
_STARTS = frozenset(
    {f"{name}{kind}" for name in _ALGORITHMS for kind in ("Config", "Trainer", "Agent")}
    | set(
        "DEFAULT_CONFIG build_algo get_agent_class get_default_config get_trainer_class "
        "register_custom_action_dist register_custom_model register_env upgrade_algorithm "
        "upgrade_config upgrade_run".split()
    )
)
#: Tune also runs other things, so its names count only where they are called.
_TUNE = frozenset({"Experiment", "RunConfig", "Tuner", "run", "run_experiments"})
_TUNE_CALL = re.compile(
    r"(?:tune\.run|(?<![\w.])(?<!def )run|Tuner|Experiment|run_experiments|RunConfig)\("
)
#: These count only in a file that imports Ray.
_WITH_RAY = frozenset(
    {*UPGRADED, "Impala", "A2C", "A3C", "DDPG", "TD3", "QMix"}
    | set(
        "AlgorithmConfig TaskSettableEnv DefaultCallbacks RLlibCallback Policy "
        "TorchPolicy TorchPolicyV2 APPOTorchPolicy ImpalaTorchPolicy PGTorchPolicy "
        "PPOTorchPolicy from_checkpoint local_mode set_weights with_updates".split()
    )
)
_USES = (known.OLD_KEYS - known.COMMON_WORDS) | frozenset(
    "compute_action compute_actions compute_single_action custom_metrics custom_model "
    "custom_action_dist episode_len_mean episode_reward_max episode_reward_mean episode_reward_min "
    "episodes_this_iter episodes_total export_policy_model foreach_worker get_policy hist_stats "
    "learner_stats local_worker policy_reward_mean sampler_results timesteps_total".split()
)
_IN_QUOTES = re.compile(rf"""["']({"|".join(sorted(known.COMMON_WORDS))})["']""")
_IMPORTS_RAY = re.compile(
    r"^\s*(from|import) (ray|rlmodule_rnn\.(upgrade|policies))\b", re.MULTILINE
)
_IMPORTS = re.compile(r"^[ \t]*(?:from|import) .*", re.MULTILINE)
_DOCSTRING = re.compile(r'""".*?"""', re.DOTALL)
_WORD = re.compile(r"\w+")
#: In a function of a relevant file.
_TELLING = _STARTS | _WITH_RAY | _USES | known.BUILDER_METHODS.keys() - {"training", "framework"}
_CALLS = re.compile(
    r"\.(build|restore|training|update_from_dict)\(|\.(train|evaluate)\(\)|\bray\.init\("
)


def relevant_sources(project: Project) -> list[Source]:
    """In the project's order."""
    everything = list(project.sources(neighbours=True))
    if not any(
        "rllib" in s.text or "rlmodule_rnn" in s.text or "tune" in s.text for s in everything
    ):
        return []
    with_ray = {s for s in project.mentioning(*_STARTS | _WITH_RAY) if _IMPORTS_RAY.search(s.text)}
    starting = with_ray & set(project.mentioning(*_STARTS | UPGRADED.keys()))
    starting |= {
        s for s in project.mentioning(*_TUNE) if _IMPORTS_RAY.search(s.text) and _calls_tune(s)
    }
    found = with_ray | starting | set(project.mentioning(*_USES | _STARTS | {"rollouts"}))
    if not found:
        return []
    found |= {s for s in project.mentioning(*known.COMMON_WORDS) if _IN_QUOTES.search(s.text)}
    names = {s.path.parent.name if s.path.stem == "__init__" else s.path.stem for s in starting}
    names -= sys.stdlib_module_names  # `import logging` does not mean the project's logging.py.
    for source in set(project.mentioning(*names)) - found:
        if not names.isdisjoint(_WORD.findall(" ".join(_IMPORTS.findall(source.text)))):
            found.add(source)
    return [source for source in everything if source in found]


def _calls_tune(source: Source) -> bool:
    """In its code, and not in an example in a docstring."""
    return _TUNE_CALL.search(_DOCSTRING.sub("", source.text)) is not None


@lru_cache(maxsize=8)
def _lines(source: Source) -> list[str]:
    return re.split(r"\r\n?|\n", source.text)


def words_of(source: Source, node: ast.stmt | ast.expr) -> tuple[set[str], bool]:
    """A function's words, and whether one of them tells of configs or results."""
    text = _DOCSTRING.sub("", "\n".join(_lines(source)[node.lineno - 1 : node.end_lineno]))
    words = set(_WORD.findall(text))
    tells = not words.isdisjoint(_TELLING) or _CALLS.search(text) or _IN_QUOTES.search(text)
    return words, bool(tells or _TUNE_CALL.search(text))
