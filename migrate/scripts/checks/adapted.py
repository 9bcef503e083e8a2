"""What the adapter's episodes, policies and workers do not have."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from migrate import codes
from migrate.codes import Finding
from migrate.configs.analysis import Analysis
from migrate.configs.trace.values import TracedClass, only
from migrate.source.scopes import spans

_OF_EPISODES = set(
    "_agent_collectors active_agent_steps active_env_steps add_extra_batch batch_builder "
    "new_batch_builder".split()
)
_OF_POLICIES = set(
    "_lr_schedule _optimizers action_connectors agent_connectors apply_gradients "
    "compute_gradients cur_lr entropy_coeff entropy_coeff_schedule exploration "
    "get_exploration_info get_exploration_state get_filters get_session import_model_from_h5 "
    "import_policy_model_from_h5 kl_coeff learn_on_batch lr_schedule model_gpu_towers optimizer "
    "postprocess_trajectory restore_connectors sampler sync_filters target_model update_kl "
    "update_target".split()
)
#: How code spells a policy, a worker or an algorithm. Other objects have these members too.
_HANDLE = re.compile(
    r"(get_policy|local_worker)\([^()]*\)$|(policy|policies\[.*\]|policy_map\[.*\]|worker)$"
)
_REMOTE_ENVS = re.compile(r"foreach_env\(\s*lambda (\w+):\s*\1\.\w+\.remote\(")
_BUILDS_POLICY = re.compile(r"\b(build_(torch_|tf_)?policy(_class)?|with_updates)\(")


def missing_members(analysis: Analysis, policies: list[TracedClass]) -> Iterator[Finding]:
    """Outside the project's own `policies`, which have findings of their own."""
    for source in filter(analysis.adapts, analysis.scripts):
        if _BUILDS_POLICY.search(source.text):
            continue  # Its functions are parts of that policy.
        inside: list[Any] = [cls.node for cls in policies if cls.source is source]
        inside += filter(_is_part_of_a_policy, ast.walk(source.tree))
        attributes = only(ast.Attribute, ast.walk(source.tree))
        served = {node.value for node in attributes if node.attr == "policy_collectors"}
        for node in ast.walk(source.tree):
            if not isinstance(node, ast.Attribute) or any(spans(c, node.lineno) for c in inside):
                continue
            if node.attr == "foreach_env" and _REMOTE_ENVS.search(source.text):
                message = "`remote_worker_envs` makes no actors, so call an env without `.remote`"
                yield source.finding(node, codes.POLICY_ACCESS, message)
            if node in served and "on_postprocess_trajectory" in source.text:
                continue
            if node.attr in _OF_EPISODES and "episode" in ast.unparse(node.value):
                message = f"an episode has no {node.attr}"
                yield source.finding(node, codes.CALLBACK_SIGNATURE, message)
            elif node.attr in _OF_POLICIES and (
                node.attr.endswith("_h5") or _HANDLE.search(ast.unparse(node.value))
            ):
                message = f"a policy or worker has no {node.attr}"
                yield source.finding(node, codes.POLICY_ACCESS, message)


def _is_part_of_a_policy(node: ast.AST) -> bool:
    """A function that a policy's method hands itself and a batch to."""
    names = {arg.arg for arg in node.args.args} if isinstance(node, ast.FunctionDef) else set()
    return "policy" in names and not names.isdisjoint({"train_batch", "sample_batch", "dist_class"})
