"""The part of a learner that runs old policies. Algorithm checkpoints name its connector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor

from rlmodule_rnn._old_stack.results import LEARNER_STATS
from rlmodule_rnn._ray import Episodes, running
from rlmodule_rnn.modules.base import Batch, eval_mode
from rlmodule_rnn.policies.advantages import NEXT_VALUES, compute_bootstrap_value
from rlmodule_rnn.policies.base import TorchPolicy, as_list
from rlmodule_rnn.policies.choosing import ON_LEARN, policy_for
from rlmodule_rnn.policies.losses import CustomLoss, as_one, old_train_batch
from rlmodule_rnn.policies.trajectories import POSTPROCESSED, attach, trajectory_of
from rlmodule_rnn.ported.construction import has_own
from rlmodule_rnn.ported.module import PortedModule

#: The groups of a module's results that hold what the user's code has reported.
STATS, MODEL, CUSTOM = "learner_stats", "model", "custom_metrics"


def postprocess(
    policy: TorchPolicy,
    batch: SampleBatch,
    following: Mapping[str, Any],
    others: Mapping[Any, Any],
    episode: object,
) -> SampleBatch:
    policy._following = following
    with eval_mode(policy._module):
        batch = policy.postprocess_trajectory(batch, others, episode)
        if batch is None:
            raise TypeError(
                f"{type(policy).__name__}.postprocess_trajectory must return the batch."
            )
        if "vtrace" in policy.config and NEXT_VALUES not in batch and Columns.VF_PREDS in batch:
            with torch.no_grad():  # Before Ray 2.6, V-trace needed no such column.
                compute_bootstrap_value(batch, policy)
    return batch


class Postprocess(ConnectorV2):
    """For episodes from RLlib's own env runners. An upgraded algorithm's do it themselves."""

    #: The learner's.
    policies: Mapping[str, TorchPolicy] = {}

    def __call__(self, *, batch: dict[str, Any], episodes: Episodes, **kwargs: object) -> Any:
        for own in self.single_agent_episode_iterator(episodes, agents_that_stepped_only=False):
            policy = self.policies.get(own.module_id or DEFAULT_MODULE_ID)
            if policy and len(own) and POSTPROCESSED not in own.extra_model_outputs:
                attach(own, postprocess(policy, *trajectory_of(policy, own), {}, None))
        return batch


class RunsPolicies(TorchLearner):
    """Goes before RLlib's learner among the bases. It leaves modules without a policy to that."""

    def build(self) -> None:
        self.policies: dict[str, TorchPolicy] = {}
        self._custom_losses: dict[str, CustomLoss] = {}
        self._losses: dict[str, list[Tensor]] = {}
        #: For each result of this update, its values with their weights.
        self._reported: dict[tuple[str, ...], list[tuple[float, float]]] = defaultdict(list)
        self._on_learn = getattr(self.config, ON_LEARN, lambda: None)()
        super().build()
        if self.policies and (connectors := running.learner_connectors(self)):
            connectors.prepend(first := Postprocess())
            first.policies = self.policies
        if type(self).compute_loss_for_module.__module__.startswith("rlmodule_rnn."):
            self.module.forward_train = partial(self._forward_others, self.module.forward_train)

    def _forward_others(self, forward: Callable[..., Any], batch: Batch, **kwargs: object) -> Any:
        """A policy's loss calls the model itself."""
        others = {name: batch[name] for name in batch if name not in self.policies}
        outputs = forward(others if self.policies else batch, **kwargs)
        return {name: {} for name in batch if name in self.policies} | outputs

    def configure_optimizers_for_module(
        self, module_id: str, config: AlgorithmConfig = None
    ) -> None:
        self.policies.pop(module_id, None)  # Of a module that was removed.
        policy = policy_for(self.config, module_id, self.module[module_id].unwrapped())
        if policy is None:
            return self.configure_stock_optimizer(module_id, config)
        self.policies[module_id], self._custom_losses[module_id] = policy, CustomLoss(policy)
        policy._module._has_old_loss = True
        for number, optimizer in enumerate(policy._optimizers):
            self.register_optimizer(
                module_id=module_id,
                optimizer_name=f"optimizer_{number}" if number else "default_optimizer",
                optimizer=optimizer,
                params=[p for group in optimizer.param_groups for p in group["params"]],
                lr_or_lr_schedule=policy.config["lr_schedule"],
            )

    def configure_stock_optimizer(self, module_id: str, config: AlgorithmConfig) -> None:
        super().configure_optimizers_for_module(module_id, config)

    def before_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        super().before_gradient_based_update(timesteps=timesteps)
        for name, policy in self._present():
            policy.cur_lr = policy._optimizers[0].param_groups[0]["lr"]
            if hasattr(self, "curr_kl_coeffs_per_module"):
                policy.kl_coeff = float(self.curr_kl_coeffs_per_module[name])
            if policy.config["entropy_coeff_schedule"]:
                schedule = self.entropy_coeff_schedulers_per_module[name]
                policy.entropy_coeff = float(schedule.get_current_value())

    def _present(self) -> Iterator[tuple[str, TorchPolicy]]:
        return ((name, policy) for name, policy in self.policies.items() if name in self.module)

    def loss_of_policy(self, name: str, batch: Batch) -> Tensor:
        policy, module = self.policies[name], self.policies[name]._module
        if POSTPROCESSED not in batch:
            raise ValueError(
                f"{type(module).__name__} needs post-processed steps, which aggregator actors do "
                "not make. Set `num_aggregator_actors_per_learner=0`, or use `upgrade_config`."
            )
        if not batch[Columns.LOSS_MASK].any():
            self._losses[name] = []
            return torch.zeros((), device=policy.device)
        module.train()
        policy.model.prepare_for(batch)
        old = old_train_batch(policy, batch)
        if self._on_learn:
            self._report((name, CUSTOM), self._on_learn(policy, old))
        losses = [x.reshape(()) for x in as_list(policy.loss(policy.model, policy.dist_class, old))]
        self._report((name, STATS), policy.stats_fn(old))
        if has_own(module, "custom_loss"):
            calls = []
            for share, terms in self._custom_losses[name](losses, batch, old):
                calls.append(terms)
                self._report((name, MODEL), module.metrics(), share)
            start = [*losses, *[0] * len(calls[0])]
            losses = [sum(terms, first) for first, *terms in zip(start, *calls, strict=False)]
        self._losses[name] = losses
        return as_one(losses, policy._optimizers)

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> Any:
        losses = super().compute_losses(fwd_out=fwd_out, batch=batch)
        for name in losses:
            module = self.module[name].unwrapped()
            if isinstance(module, PortedModule) and not has_own(module, "custom_loss"):
                self._report((name, MODEL), module.metrics())
        return losses

    def _report(self, place: tuple[str, ...], values: Any, weight: float = 1.0) -> None:
        if isinstance(values, Mapping):
            for key, value in values.items():
                self._report((*place, str(key)), value, weight)
        elif values is not None and not isinstance(values, str):
            number = values.detach().float().mean() if torch.is_tensor(values) else np.mean(values)
            self._reported[place].append((float(number), weight))

    def postprocess_gradients_for_module(
        self, *, module_id: str, config: AlgorithmConfig, module_gradients_dict: dict[Any, Tensor]
    ) -> Any:
        if (policy := self.policies.get(module_id)) is None:
            return super().postprocess_gradients_for_module(
                module_id=module_id, config=config, module_gradients_dict=module_gradients_dict
            )
        if self.config.num_learners > 1:
            self._average_gradients(policy)
        for optimizer, loss in zip(
            policy._optimizers, self._losses.pop(module_id, ()), strict=False
        ):
            self._report((module_id, STATS), policy.extra_grad_process(optimizer, loss))
        own = (
            p for one in policy._optimizers for group in one.param_groups for p in group["params"]
        )
        return {self.get_param_ref(p): p.grad for p in own if p.grad is not None}

    def _average_gradients(self, policy: TorchPolicy) -> None:
        """DDP does that only for a call that went through it."""
        for parameter in (p for p in policy._module.parameters() if p.requires_grad):
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            torch.distributed.all_reduce(parameter.grad)
            parameter.grad /= self.config.num_learners

    def log_reported(self) -> None:
        """As means over the minibatches of one update."""
        means = {}
        for place, pairs in self._reported.items():
            values, weights = zip(*pairs, strict=True)
            means[place] = mean = float(np.average(values, weights=weights))
            self.metrics.log_value(place, mean, window=1)
            if place[1] == STATS and place[2] in LEARNER_STATS.keys() - _RLLIBS_OWN:
                self.metrics.log_value((place[0], LEARNER_STATS[place[2]]), mean, window=1)
        self._reported.clear()
        self._divergences = {name: means.get((name, STATS, "kl")) for name in self.policies}

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        self.log_reported()
        super().after_gradient_based_update(timesteps=timesteps)
        for _, policy in self._present():
            steps = int(timesteps.get(NUM_ENV_STEPS_SAMPLED_LIFETIME, policy.global_timestep))
            policy.on_global_var_update({"timestep": steps})

    def _update_module_kl_coeff(self, *, module_id: str, **kwargs: Any) -> None:
        if module_id not in self.policies:
            return super()._update_module_kl_coeff(module_id=module_id, **kwargs)
        policy, divergence = self.policies[module_id], self._divergences[module_id]
        if divergence is not None:
            policy.update_kl(divergence)
        self.curr_kl_coeffs_per_module[module_id].data.fill_(policy.kl_coeff)
        self.metrics.log_value((module_id, "curr_kl_coeff"), policy.kl_coeff, window=1)


#: RLlib logs these itself.
_RLLIBS_OWN = {"cur_lr", "cur_kl_coeff", "entropy_coeff", "total_loss"}
