"""Which subclasses of old policies run on the new stack, and the names that they get there."""

from __future__ import annotations

import ast
import re

from migrate.source.classes import Class
from migrate.source.scopes import Function, last_part
from rlmodule_rnn._old_stack.policies import CALLED_METHODS, UNCALLED_METHODS

POLICIES = "rlmodule_rnn.policies"
STOCK = {"PPOTorchPolicy", "APPOTorchPolicy", "ImpalaTorchPolicy", "PGTorchPolicy"}
_NAMES = {
    **{name: name for name in STOCK},
    **dict.fromkeys(("VTraceTorchPolicy", "IMPALATorchPolicy"), "ImpalaTorchPolicy"),
    **dict.fromkeys(("TorchPolicy", "TorchPolicyV2"), "TorchPolicy"),
    "AsyncPPOTorchPolicy": "APPOTorchPolicy",
    "postprocess_ppo_gae": "compute_gae_for_sample_batch",
    **{
        name: name
        for name in """
        EntropyCoeffSchedule KLCoeffMixin LearningRateSchedule ValueNetworkMixin compute_advantages
        compute_bootstrap_value compute_gae_for_sample_batch discount_cumsum
        """.split()
    },
}
_OF_PPO = {"kl_and_loss_stats", "ppo_surrogate_loss", "setup_mixins", "vf_preds_fetches"}
_OF_TENSORFLOW = re.compile(r"[._]tf_")


def policy_name(dotted: str) -> str | None:
    """The name in `rlmodule_rnn.policies` that stands in for `dotted`."""
    name = last_part(dotted)
    if name in _OF_PPO:
        return name if ".ppo_torch_policy." in dotted else None
    is_shared = name == "postprocess_ppo_gae"
    return _NAMES.get(name) if is_shared or not _OF_TENSORFLOW.search(dotted) else None


def is_ported_policy(cls: Class) -> bool:
    """Also one that is still to be rewritten."""
    bases = (name for name in cls.externals if name.startswith(("ray.rllib.", POLICIES)))
    return any(policy_name(name) in STOCK for name in bases)


def uncalled_methods(cls: Class) -> list[tuple[Class, Function]]:
    """Its own and its mixins', but for those that only pass the call on."""
    owners = (owner for owner in cls.ancestry if owner is cls or not is_ported_policy(owner))
    methods = ((owner, method) for owner in owners for method in owner.methods.values())
    return [(o, m) for o, m in methods if m.name in UNCALLED_METHODS and not _passes_on(m)]


def _passes_on(method: Function) -> bool:
    code = [line for line in method.body if not isinstance(getattr(line, "value", 0), ast.Constant)]
    return len(code) == 1 and ast.unparse(code[0]).startswith(f"return super().{method.name}(")


def called_methods(cls: Class) -> list[str]:
    return [f"{cls.name}.{name}" for name in CALLED_METHODS if name in cls.methods]
