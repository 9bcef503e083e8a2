"""Envs, configs and a learner that reports how far training is from the rollouts."""

import importlib

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.appo.torch.appo_torch_learner import APPOTorchLearner
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.impala.torch.impala_torch_learner import IMPALATorchLearner
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlmodule_rnn.spaces import leaf_spaces, leaf_values, nest_values

BOX = spaces.Box(-1, 1, (4,))
THREE = spaces.Discrete(3)


def ported(name):
    module, _, cls = name.rpartition(".")
    return getattr(importlib.import_module(module), cls)


def ported_spec(name, obs_space=None, action_space=None, **model_config):
    model_config = {"fcnet_hiddens": [8], "max_seq_len": 5, **model_config}
    return RLModuleSpec(ported(name), obs_space, action_space, model_config=model_config)


def choices(action_space):
    """(size, start) of each discrete choice in an action, in the order of its logits."""
    found = []
    for leaf in leaf_spaces(action_space):
        if isinstance(leaf, spaces.MultiBinary):
            found += [(2, 0)] * int(np.prod(leaf.shape))
        elif not isinstance(leaf, spaces.Box):
            sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
            found += zip(np.ravel(sizes), np.ravel(leaf.start), strict=True)
    return found


class NoiseEnv(gymnasium.Env):
    """Random episodes of 2 to 12 steps. Raises on an illegal action; final masks are empty."""

    def __init__(self, config):
        self.observation_space, self.action_space = config["spaces"]
        self.choices = choices(self.action_space)
        is_dict = isinstance(self.observation_space, spaces.Dict)
        self.mask_space = self.observation_space.spaces.get("action_mask") if is_dict else None

    def observe(self, final):
        obs = self.observation_space.sample()
        if self.mask_space is not None:
            self.legal = [self.np_random.random(size) < 0.5 for size, _ in self.choices]
            for legal in self.legal:
                legal[self.np_random.integers(len(legal))] = True
            flat, parts = np.concatenate(self.legal) & (not final), []
            for leaf in leaf_spaces(self.mask_space):
                part, flat = np.split(flat, [int(np.prod(leaf.shape))])
                parts.append(part.reshape(leaf.shape).astype(leaf.dtype))
            obs["action_mask"] = nest_values(self.mask_space, parts)
        return obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(2, 13)
        return self.observe(False), {}

    def step(self, action):
        pairs = list(
            zip(leaf_spaces(self.action_space), leaf_values(self.action_space, action), strict=True)
        )
        assert all(leaf.contains(np.asarray(x, leaf.dtype)) for leaf, x in pairs), action
        if self.mask_space is not None:
            taken = np.concatenate([np.ravel(x) for s, x in pairs if not isinstance(s, spaces.Box)])
            for value, legal, (_, start) in zip(taken, self.legal, self.choices, strict=True):
                assert legal[value - start], "illegal action"
        self.left -= 1
        over, terminated = self.left == 0, self.np_random.random() < 0.7
        ends = bool(over and terminated), bool(over and not terminated)
        return self.observe(ends[0]), self.np_random.normal(), *ends, {}


class _Audited:
    """Logs the largest gap between the learner's log-probabilities and the rollout's."""

    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        distribution = self.module[module_id].get_train_action_dist_cls()
        logp = distribution.from_logits(fwd_out[Columns.ACTION_DIST_INPUTS]).logp(
            batch[Columns.ACTIONS]
        )
        gaps = (logp - batch[Columns.ACTION_LOGP])[batch[Columns.LOSS_MASK].bool()].abs()
        loss = super().compute_loss_for_module(
            module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
        )
        self.audit = [
            *getattr(self, "audit", []),
            (float(gaps.detach().max()), float(loss.detach())),
        ]
        return loss

    def postprocess_gradients(self, gradients):
        # RLlib would turn NaN into zero and go on.
        finite = all(torch.isfinite(g).all() for g in gradients.values() if g is not None)
        self.audit.append((0.0, 0.0 if finite else float("nan")))
        return super().postprocess_gradients(gradients)


class AuditedPPO(_Audited, PPOTorchLearner):
    pass


class AuditedAPPO(_Audited, APPOTorchLearner):
    pass


class AuditedIMPALA(_Audited, IMPALATorchLearner):
    pass


def small_config(algorithm, spec, obs_space=BOX, action_space=THREE, lr=0.0):
    """Batch, fragment, minibatch and sequence lengths that do not divide each other."""
    if algorithm == "PPO":
        config = PPOConfig().training(train_batch_size=69, minibatch_size=31, num_epochs=1)
        config.learners(learner_class=AuditedPPO)
    else:
        config = APPOConfig() if algorithm == "APPO" else IMPALAConfig()
        config.training(train_batch_size=69).reporting(min_time_s_per_iteration=0)
        config.learners(learner_class=AuditedAPPO if algorithm == "APPO" else AuditedIMPALA)
    return (
        config.environment(
            NoiseEnv, env_config={"spaces": (obs_space, action_space)}, disable_env_checking=True
        )
        .env_runners(num_env_runners=0, num_envs_per_env_runner=3, rollout_fragment_length=23)
        .training(lr=lr)
        .rl_module(rl_module_spec=spec)
        .debugging(seed=0)
    )


def on_learners(algo, function):
    return [result.get() for result in algo.learner_group.foreach_learner(function)]


def audit_of(algo):
    entries = [e for own in on_learners(algo, lambda x: list(getattr(x, "audit", []))) for e in own]
    return np.array(entries).reshape(-1, 2)


def weights_of(algo):
    state = on_learners(algo, lambda learner: learner.module.get_state())[0]
    return np.concatenate([np.ravel(x) for own in state.values() for x in own.values()])


def train_and_check(config, updates=3):
    """Faithful with nothing learned so far; then finite, with weights that move."""
    algo = config.build_algo()
    try:
        before = weights_of(algo).copy()
        for iteration in range(200):
            algo.train()
            if iteration >= 1 and len(audit_of(algo)) >= 2 * updates:
                break
        audit, after = audit_of(algo), weights_of(algo)
    finally:
        algo.stop()
    assert len(audit) >= 2 * updates
    assert np.isfinite(audit).all()
    assert np.isfinite(after).all()
    if config.lr == 0:
        assert audit[:, 0].max() < 1e-4
    else:
        assert audit[0, 0] < 1e-4
        assert np.abs(after - before).max() > 1e-5
