"""The names of Ray that `rlmodule_rnn.upgrade` stands in for, in a project with the adapter."""

from __future__ import annotations

import ast
import re

from migrate.models.analysis.old_stack import UPGRADE
from migrate.models.analysis.policies import POLICIES, policy_name
from migrate.source.classes import Class
from migrate.source.scopes import last_part
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn.algorithms import UPGRADED

_ALGORITHMS = {"Algorithm", *UPGRADED}
#: They give an algorithm's class for its name.
_LOOKUPS = {"get_agent_class", "get_algorithm_class", "get_trainable_cls", "get_trainer_class"}
_OF_RLLIB = set(
    "DefaultCallbacks Policy RandomPolicy TaskSettableEnv collect_episodes collect_metrics "
    "summarize_episodes".split()
)
_LOGGERS = set(
    "CSVLogger DEFAULT_LOGGERS DEFAULT_RESULTS_DIR JsonLogger Logger NoopLogger TBXLogger "
    "UnifiedLogger".split()
)
_WITH_OLD_GYM = re.compile(
    rf"(Parallel)?PettingZooEnv|make_multi_a?gent|{'|'.join(known.EXAMPLE_ENVS)}"
    "|MultiAgent(CartPole|MountainCar|Pendulum|StatelessCartPole)"
)
_LEARNING = ("learn_on_batch", "compute_gradients", "postprocess_trajectory", "loss")


def upgraded_name(dotted: str, with_old_gym: bool) -> tuple[str, str] | None:
    """The module and the name. Ray moved these often, so their last part decides."""
    owner, _, name = dotted.rpartition(".")
    if not dotted.startswith(("ray.rllib.", "ray.tune.")) or last_part(owner)[0].isupper():
        return None
    if name in _LOOKUPS:
        return UPGRADE, "upgrade_algorithm"
    if dotted.startswith("ray.tune."):
        return (f"{UPGRADE}.loggers", name) if name in _LOGGERS else None
    if ours := policy_name(dotted):
        return POLICIES, ours
    algorithm = "Algorithm" if name == "Trainer" else re.sub(r"Trainer$", "", name)
    algorithm = "IMPALA" if algorithm == "Impala" else algorithm
    if algorithm in _ALGORITHMS or name in _OF_RLLIB:
        return UPGRADE, algorithm
    if with_old_gym and _WITH_OLD_GYM.fullmatch(name):
        return f"{UPGRADE}.gym.rllib", name.replace("multiagent", "multi_agent")
    return None


def is_about_algorithms(target: tuple[str, str]) -> bool:
    return target[1] in (*_ALGORITHMS, "upgrade_algorithm")


def is_scripted_policy(cls: Class) -> bool:
    """One that only acts: it is built on the bare `Policy`, and does nothing with a batch."""
    bases = {last_part(n) for n in cls.externals if n.startswith(("ray.", UPGRADE))}
    methods = filter(None, map(cls.find_method, _LEARNING))
    nodes = (node for _, method in methods for line in method.body for node in ast.walk(line))
    learns = any(isinstance(node, (ast.Attribute, ast.Call)) for node in nodes)
    return bool(bases) and bases <= {"Policy", "RandomPolicy"} and not learns
