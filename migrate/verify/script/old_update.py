"""Has the old stack's own policy sample a batch, and keeps its loss and gradient."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
import tree
from ray.rllib.models.catalog import MODEL_DEFAULTS, ModelCatalog
from ray.rllib.policy.sample_batch import SampleBatch
from ray.tune.registry import get_trainable_cls

from migrate.sandbox.child import serialization
from migrate.sandbox.child.distributions import fixed_draws
from migrate.sandbox.child.envs import RecordingEnv
from migrate.sandbox.child.errors import CannotCheck
from migrate.sandbox.child.old_names import as_nn_module
from migrate.sandbox.child.played_env import PlayedEnv
from migrate.sandbox.child.sampler import (
    WORKER_SETTINGS,
    legacy_config,
    make_worker,
    worker_switches,
)
from migrate.sandbox.child.spaces import kind_of, leaves, to_arrays
from migrate.sandbox.child.tensors import seed_everything, to_numpy
from migrate.sandbox.child.weights import copy_of_weights, perturb
from migrate.verify.script.old_config import defaults_of
from migrate.verify.script.old_postprocessing import OwnCode, postprocess

_COMPARED = ("PPO", "APPO", "IMPALA", "DQN", "PG")
_EPISODES, _LONGEST = 3, 12
_OF_THE_LOSS = (
    "gamma lambda clip_param vf_clip_param vf_loss_coeff entropy_coeff entropy_coeff_schedule "
    "kl_coeff use_kl_loss use_gae use_critic vtrace vtrace_clip_rho_threshold "
    "vtrace_clip_pg_rho_threshold double_q td_error_loss_fn"
).split()
#: The same on both sides. What the run has of them is compared as a setting.
PLAIN = {"grad_clip": None, "clip_rewards": False, "n_step": 1, "seed": None}


class NotComparable(CannotCheck):
    """The stacks are known to differ here, or one of them lacks the algorithm."""


@contextmanager
def without_dropout() -> Iterator[None]:
    """The stacks batch their steps differently, so they would draw other masks."""
    train = torch.nn.Module.train
    with mock.patch.object(torch.nn.Module, "train", lambda self, mode=True: train(self, False)):
        yield


@without_dropout()
def record_update(
    cls: type,
    settings: dict[str, Any],
    played: dict[str, Any],
    name: str,
    new: dict[str, Any],
    own: Any,
    code: OwnCode,
    file: str,
) -> None:
    """Without `own`, the installed Ray's policy runs with the values of the `new` run."""
    if name not in _COMPARED or (name == "PG" and not own):
        raise NotComparable(
            f"the update of {name} cannot be compared" + " without --legacy-python" * (name == "PG")
        )
    algorithm, values = own or (get_trainable_cls(name), _in_old_terms(new))
    model = legacy_config(settings["model_config"])
    model["custom_model"] = None if hasattr(cls, "is_built_in") else as_nn_module(cls)
    # Each episode is one fragment and one sequence, which V-trace cuts alike on both stacks.
    length = min(_LONGEST, model["max_seq_len"])
    env = RecordingEnv(PlayedEnv(played, not played["episodes"], ends=length), [length] * _EPISODES)
    for leaf in leaves(env.action_space).values():
        if kind_of(leaf) == "Discrete":
            leaf.n = int(leaf.n)  # Torch no longer takes NumPy's integers for a size.
    given = {**code.settings, **{key: values[key] for key in _OF_THE_LOSS if key in values}}
    given.update(model.pop("q_heads", {}), **PLAIN, vtrace_drop_last_ts=False)
    given.update(worker_switches(settings["model_config"]), create_env_on_local_worker=True)
    given.update({key: settings[key] for key in WORKER_SETTINGS if key in settings})
    unknown = {key: model.pop(key) for key in set(model) - set(MODEL_DEFAULTS)}
    # The old policy's trial batch is at most this size, and is cut into four equal sequences.
    given.update(model=model, rollout_fragment_length=length, train_batch_size=length * 4)
    policy_class = code.policy_class or algorithm.get_default_policy_class(
        {**values, "framework": "torch"}
    )
    seed_everything(0)
    with _also_giving(unknown):
        worker = make_worker(env, policy_class, given, defaults_of(algorithm))
    policy = worker.get_policy()
    if name == "DQN" and policy.is_recurrent():
        raise NotComparable("the update of DQN with memory cannot be compared")
    perturb(policy.model, 0.2)
    weights = copy_of_weights(policy.model)
    if hasattr(policy, "target_model"):
        policy.target_model.load_state_dict(weights)
    has_own_code, postprocessed = bool(code.policy_class or code.callbacks), None
    batches, actions = _sample(worker, policy, env, is_raw=has_own_code)
    if has_own_code:
        batches, postprocessed = postprocess(policy, batches, code, played["spaces"])
    batch = functools.reduce(SampleBatch.concat, batches)
    behaviour = {} if name in ("DQN", "PG") else _make_off_policy(policy, batch)
    if name == "PPO":
        advantages = batch["advantages"]
        batch["advantages"] = (advantages - advantages.mean()) / max(1e-4, advantages.std())
    gradients, terms = _gradients_and_terms(policy, batch)
    recording = {
        "spaces": played["spaces"],
        "weights": {key: to_numpy(value) for key, value in weights.items()},
        "episodes": [
            _episode(x, actions[i * length :]) for i, x in enumerate(env.episodes[:_EPISODES])
        ],
        "behaviour": behaviour,
        "gradients": gradients,
        "terms": terms,
        "postprocessed": postprocessed,
    }
    serialization.save(file, recording)


def _gradients_and_terms(policy: Any, batch: SampleBatch) -> tuple[Any, dict[str, float]]:
    custom_loss, totals = policy.model.custom_loss, []

    def noting(*args: object) -> Any:
        totals.append(custom_loss(*args))
        return totals[-1]

    seed_everything(0)
    with mock.patch.object(policy.model, "custom_loss", noting), fixed_draws():
        gradients, fetched = policy.compute_gradients(batch)
    pairs = zip((key for key, _ in policy.model.named_parameters()), gradients)
    stats = fetched["learner_stats"].items()
    terms = {key: float(x) for key, x in stats if np.size(x) == 1 and np.isreal(x)}
    if "mean_q" not in terms:  # DQN's learner scales its loss otherwise.
        terms["total_loss"] = float(sum(tree.flatten(totals[-1])))
    return {key: to_numpy(x) for key, x in pairs if x is not None}, terms


def _also_giving(keys: dict[str, Any]) -> Any:
    """A worker refuses the keys of a `model` dict that only other Rays had."""
    build = ModelCatalog.get_model_v2

    def get_model_v2(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(build).bind(*args, **kwargs)
        given.arguments["model_config"] = {**keys, **given.arguments["model_config"]}
        return build(*given.args, **given.kwargs)

    return mock.patch.object(ModelCatalog, "get_model_v2", get_model_v2)


def _in_old_terms(new: dict[str, Any]) -> dict[str, Any]:
    entropy = new.get("entropy_coeff")
    first = {"entropy_coeff": entropy[0][1]} if isinstance(entropy, list) else {}
    return {**new, "lambda": new.get("lambda_"), "entropy_coeff_schedule": None, **first}


def _sample(
    worker: Any, policy: Any, env: RecordingEnv, is_raw: bool
) -> tuple[list[SampleBatch], list[Any]]:
    """Also the actions in their own nesting, which a batch has lost."""
    actions, compute = [], policy.compute_actions_from_input_dict

    def noting(*args: object, **kwargs: object) -> Any:
        result = compute(*args, **kwargs)
        actions.append(to_arrays(env.action_space, tree.map_structure(lambda x: x[0], result[0])))
        return result

    unchanged: Any = {"postprocess_trajectory": lambda batch, *_, **__: batch} if is_raw else {}
    with mock.patch.multiple(policy, compute_actions_from_input_dict=noting, **unchanged):
        batches = [worker.sample() for _ in range(_EPISODES)]
    by_policy = (getattr(x, "policy_batches", {"default_policy": x}) for x in batches)
    return [own["default_policy"] for own in by_policy], actions


def _make_off_policy(policy: Any, batch: SampleBatch) -> dict[str, np.ndarray]:
    """As if other weights had acted, so that clipping and the KL have an effect."""
    logits = batch["action_dist_inputs"]
    logits = (logits + np.random.RandomState(0).normal(0, 0.3, logits.shape)).astype(np.float32)
    actions = tree.map_structure(torch.as_tensor, batch["actions"])
    if policy.config["model"].get("custom_action_dist"):  # It may read what this pass leaves.
        policy.model(policy._lazy_tensor_dict(batch.copy()))
    logp = to_numpy(policy.dist_class(torch.as_tensor(logits), policy.model).logp(actions))
    batch["action_dist_inputs"], batch["action_logp"] = logits, logp
    return {"action_dist_inputs": logits, "action_logp": logp}


def _episode(played: dict[str, Any], actions: list[Any]) -> dict[str, Any]:
    return {
        "obs": [np.stack(parts) for parts in zip(*played["obs"])],
        "actions": [np.stack(parts) for parts in zip(*actions)],
        "rewards": played["rewards"],
        "terminated": True,
    }
