"""Makes the local worker's policies the ones that learn, as they were on the old stack.

Where it can, the local env runner gets the learner's very module, so that any change to
`policy.model` reaches both. Elsewhere it has a copy, whose weights and frozen parameters are
carried to the learners before they next work.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.rllib.algorithms import Algorithm
from ray.rllib.core.learner import Learner
from ray.rllib.core.rl_module import MultiRLModule, RLModule

from rlmodule_rnn._ray import running
from rlmodule_rnn.agent.resuming import load_progress, on_learners, on_runners
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.checkpoints.converted import Converted
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.upgrade.handles.policy import as_array
from rlmodule_rnn.upgrade.scripted import ToTrain

_Snapshot = tuple[dict[str, np.ndarray], set[str]]


def _snapshot(module: RLModule) -> _Snapshot:
    weights = {key: as_array(value).copy() for key, value in module.state_dict().items()}
    return weights, {key for key, value in module.named_parameters() if not value.requires_grad}


def _freeze(learner: Learner, name: str, frozen: set[str]) -> None:
    for key, parameter in learner.module[name].unwrapped().named_parameters():
        parameter.requires_grad_(key not in frozen)


def _set_on_policy(learner: Learner, name: str, values: Mapping[str, Any]) -> None:
    vars(learner.policies[name]).update(values)


def _progress(learner: Learner, name: str) -> dict[str, Any]:
    module, optimizers = learner.module[name].unwrapped(), learner.get_optimizers_for_module(name)
    kept = optimizers[0][1].state if len(optimizers) == 1 else {}
    coefficients = getattr(learner, "curr_kl_coeffs_per_module", None)
    return {
        "kl_coeff": None if coefficients is None else float(coefficients[name]),
        "optimizer": {
            key: {part: as_array(value).copy() for part, value in kept[parameter].items()}
            for key, parameter in module.named_parameters()
            if kept.get(parameter)
        },
    }


class LearnerLink:
    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm, self._worker = algorithm, algorithm.env_runner.worker
        self._fresh: set[str] = set()
        self._shared: set[str] = set()
        #: For each module that the user may edit, how the others last saw it.
        self._lent: dict[str, _Snapshot] = {}
        self._attributes: dict[str, dict[str, Any]] = {}

    def learners_changed(self) -> None:
        """After training or a restore. A model that the user holds must follow at once."""
        self._fresh.clear()
        modules = self._worker.modules
        self._shared &= modules.keys()
        self._lent = {name: was for name, was in self._lent.items() if name in modules}
        for name in self._lent:
            self.refresh(name)
            self._lent[name] = _snapshot(modules[name])

    def refresh(self, name: str, to_edit: bool = False) -> None:
        module = self._worker.modules[name]
        if name not in self._fresh | self._shared:
            module.set_state(self._algorithm.learner_group.get_weights([name])[name])
            self._fresh.add(name)
        if to_edit and name not in self._lent and hasattr(module, "state_dict"):
            self._share(name, module)
            self._lent[name] = _snapshot(self._worker.modules[name])

    def _share(self, name: str, copy: RLModule) -> None:
        learner = running.local_learner(self._algorithm)
        # APPO's and IMPALA's learners work in a thread, while the runner samples.
        if learner is None or record_of(self._algorithm.config).is_asynchronous:
            return
        module = learner.module[name]
        devices = {p.device for one in (module, copy) for p in one.parameters()}
        if isinstance(module, PortedModule) and len(devices) == 1:
            self._shared.add(name)
            if isinstance((runner := self._worker.runner).module, MultiRLModule):
                runner.module.add_module(name, module, override=True)
            else:
                runner.module = module
            self._worker.adopt(name, getattr(learner, "policies", {}).get(name))

    def flush(self) -> None:
        """Carry the user's edits of `policy.model` to the learners and the other runners."""
        self._flush_policies()
        for name, (weights, frozen) in list(self._lent.items()):
            now, now_frozen = _snapshot(self._worker.modules[name])
            if now_frozen != frozen:
                on_learners(self._algorithm, _freeze, name=name, frozen=now_frozen)
            if any(not np.array_equal(now[key], weights.get(key, ())) for key in now):
                self.load(name, now, None)
            self._lent[name] = now, now_frozen

    def _flush_policies(self) -> None:
        """An old policy that is not the learner's own object passes on its plain attributes."""
        for name, policy in self._worker.old_policies.items():
            if policy and name not in self._shared:
                now = {k: v for k, v in vars(policy).items() if isinstance(v, (int, float, str))}
                before, self._attributes[name] = self._attributes.get(name, now), now
                if changed := dict(now.items() - before.items()):
                    on_learners(self._algorithm, _set_on_policy, name=name, values=changed)

    def policy_added(self, name: str) -> None:
        """With no remote workers, one object had both post-processed and learned."""
        if self._worker.old_policy(name):
            self.refresh(name, to_edit=True)
            self._flush_policies()

    def weights(self, name: str) -> Any:
        self.flush()
        return self._algorithm.learner_group.get_weights([name])[name]

    def progress(self, name: str) -> dict[str, Any]:
        is_torch = hasattr(self._worker.modules[name], "state_dict")
        return on_learners(self._algorithm, _progress, name=name)[0] if is_torch else {}

    def load(self, name: str, state: Mapping[str, Any], rest: Converted | None) -> None:
        self._worker.load_here(name, state, rest)  # First, since its errors are the clearest.
        self._algorithm.learner_group.set_weights({name: state})
        if rest:
            on_learners(self._algorithm, load_progress, rests={name: rest})
        on_runners(self._algorithm, lambda runner: runner.worker.load_here(name, state, rest))
        if name in self._lent:
            self._lent[name] = _snapshot(self._worker.modules[name])

    def set_policies_to_train(self, chosen: ToTrain) -> None:
        on_learners(
            self._algorithm,
            lambda learner: learner.config.multi_agent(policies_to_train=chosen) and 0,
        )
