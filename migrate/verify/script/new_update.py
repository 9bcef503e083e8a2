"""Has the run's own learner take the update that the old policy took, and compares the two."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner import Learner
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from migrate.sandbox.child.distributions import fixed_draws
from migrate.sandbox.child.tensors import seed_everything, to_numpy
from migrate.sandbox.new_stack import training_spec
from migrate.verify.replay import Replay
from migrate.verify.script.new_postprocessing import Agents, differences_in, postprocessed
from migrate.verify.script.old_update import PLAIN, without_dropout
from rlmodule_rnn import configure
from rlmodule_rnn._ray.remnants import PolicySpec
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.policies.choosing import OWN_POLICIES
from rlmodule_rnn.policies.trajectories import attach
from rlmodule_rnn.upgrade.building import ForManyAgents

#: Of each term, relative to its size; and of the gradient's direction, in degrees.
_TOLERANCE, _LARGEST_ANGLE = 2e-3, 0.5
#: What the report calls a term -> its key in the old results, and in the new.
_TERMS = {
    "policy loss": ("policy_loss", "policy_loss"),
    "value loss": ("vf_loss", "vf_loss"),
    "entropy": ("entropy", "entropy"),
    "KL": ("kl", "mean_kl_loss"),
    "total loss": ("total_loss", "total_loss"),
    "mean Q value": ("mean_q", "qf_mean"),
}


@without_dropout()
def compare_update(
    config: AlgorithmConfig, name: str, spec: RLModuleSpec, old: dict[str, Any], agents: Agents
) -> dict[str, Any]:
    replay = Replay(spec.module_class, old, None)
    replay.load(old["weights"])
    replay.play()
    learner = _learner(config, name, training_spec(replay.config, replay.runner))
    module = learner.module[DEFAULT_MODULE_ID]
    module.load_state_dict({key: torch.as_tensor(x) for key, x in old["weights"].items()})
    policy, columns = getattr(learner, "policies", {}).get(DEFAULT_MODULE_ID), old["postprocessed"]
    differences = ["the script's own post-processing or loss does not run"] * bool(
        columns and not policy
    )
    if policy:
        batches = list(postprocessed(policy, config, name, agents, replay.episodes, columns))
        differences += differences_in(batches, columns) if columns else ()
        for number, (episode, own) in enumerate(zip(replay.episodes, batches, strict=True)):
            for key, column in old["behaviour"].items():
                own[key] = np.split(column, len(batches))[number]
            attach(episode, own)
    episodes = _as_sampled(replay.episodes, old["behaviour"], record_of(config).has_q_heads)
    batch = learner._learner_connector(
        rl_module=learner.module, batch={}, episodes=episodes, shared_data={}, metrics=None
    )
    batch = {DEFAULT_MODULE_ID: dict(batch[DEFAULT_MODULE_ID])}
    seed_everything(0)
    with fixed_draws():
        losses = learner.compute_losses(fwd_out=learner.module.forward_train(batch), batch=batch)
    module.zero_grad()  # A layer may be shared with a policy that went before.
    losses[DEFAULT_MODULE_ID].backward()
    if policy:
        learner.log_reported()
    terms = learner.metrics.peek(DEFAULT_MODULE_ID, default={})
    terms |= {"total_loss": losses[DEFAULT_MODULE_ID]}
    pairs = {
        term: (old["terms"][then], float(terms[now]))
        for term, (then, now) in _TERMS.items()
        if then in old["terms"] and now in terms
    }
    scale = 1e-2 * max((abs(then) for then, _ in pairs.values()), default=0)
    differences += [
        f"the {term} was {then:.6g}, and is {now:.6g}"
        for term, (then, now) in pairs.items()
        if not abs(now - then) <= _TOLERANCE * (abs(then) + scale) + 1e-6
    ]
    angle = _angle(
        old["gradients"],
        {k: to_numpy(x.grad) for k, x in module.named_parameters() if x.grad is not None},
    )
    if not angle <= _LARGEST_ANGLE:
        differences.append(f"the gradient points {angle:.3g} degrees away from the old one")
    steps = sum(len(episode["rewards"]) for episode in old["episodes"])
    return {
        "differences": differences,
        "terms": list(pairs),
        "angle": angle,
        "steps": steps,
        "postprocessed": columns and columns["added"],
    }


def _learner(given: AlgorithmConfig, name: str, spec: RLModuleSpec) -> Learner:
    """The run's, as if this policy were its only one."""
    cls = next(c for c in type(given).__mro__ if not issubclass(c, ForManyAgents))
    config: AlgorithmConfig = object.__new__(cls)
    vars(config).update(vars(given.copy(copy_frozen=False)), **PLAIN)
    vars(config).update(num_learners=0, num_gpus_per_learner=0, policies_to_train=None)
    vars(config).update(algorithm_config_overrides_per_module={}, env_runner_cls=None)
    config.policies = {DEFAULT_MODULE_ID: PolicySpec()}
    own = getattr(given, OWN_POLICIES, {})
    setattr(config, OWN_POLICIES, {DEFAULT_MODULE_ID: own[name]} if name in own else {})
    config = configure(config.rl_module(rl_module_spec=spec))
    modules = MultiRLModuleSpec(rl_module_specs={DEFAULT_MODULE_ID: spec})
    learner = config.learner_class(config=config, module_spec=modules)
    seed_everything(0)
    learner.build()
    return learner


def _as_sampled(
    episodes: list[SingleAgentEpisode], behaviour: dict[str, np.ndarray], is_replayed: bool
) -> list[SingleAgentEpisode]:
    for key, column in behaviour.items():
        for episode, own in zip(episodes, np.split(column, len(episodes)), strict=True):
            episode.set_extra_model_outputs(key=key, new_data=own)
    if not is_replayed:
        return episodes
    steps = [episode[t : t + 1] for episode in episodes for t in range(len(episode))]
    for number, step in enumerate(steps):
        step.id_ = str(number)
        for key in ("weights", "n_step"):
            step.extra_model_outputs[key] = type(step.rewards)([1.0])
    return steps


def _angle(old: dict[str, np.ndarray], new: dict[str, np.ndarray]) -> float:
    """In degrees. A weight without a gradient counts as zero."""
    both = old | new
    first, second = (
        np.concatenate([side.get(key, 0 * both[key]).ravel() for key in both]).astype(float)
        for side in (old, new)
    )
    if not (first.any() or second.any()):
        return 0.0
    cosine = first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-300)
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))
