"""Envs, configs and a learner that reports how far training is from the rollouts."""

import importlib
import time

import gymnasium
import numpy as np
import torch
import tree
from gymnasium import spaces
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.appo.torch.appo_torch_learner import APPOTorchLearner
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.impala.torch.impala_torch_learner import IMPALATorchLearner
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rlmodule_rnn import recurrent_spec
from rlmodule_rnn._util.spaces import leaf_spaces, leaf_values, nest_values
from rlmodule_rnn.fast.switch import LEARNERS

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
        if seed is not None:
            self.observation_space.seed(seed)
        self.left = self.np_random.integers(2, 13)
        return self.observe(False), {}

    def check(self, action):
        pairs = list(
            zip(leaf_spaces(self.action_space), leaf_values(self.action_space, action), strict=True)
        )
        assert all(leaf.contains(np.asarray(x, leaf.dtype)) for leaf, x in pairs), action
        if self.mask_space is not None:
            taken = np.concatenate([np.ravel(x) for s, x in pairs if not isinstance(s, spaces.Box)])
            for value, legal, (_, start) in zip(taken, self.legal, self.choices, strict=True):
                assert legal[value - start], "illegal action"

    def step(self, action):
        self.check(action)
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
            (float(gaps.detach().max()) if len(gaps) else 0.0, float(loss.detach())),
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


def with_fast_learner(config):
    """`configure` leaves the audited learner alone, since it is not RLlib's."""
    stock = config.get_default_learner_class()
    (fast,) = (fast for mended, fast in LEARNERS.items() if mended.__bases__[-1] is stock)
    return config.learners(learner_class=type("AuditedFast", (_Audited, fast), {}))


def small_config(algorithm, spec, obs_space=BOX, action_space=THREE, lr=0.0):
    """Batch, fragment, minibatch and sequence lengths that do not divide each other."""
    if algorithm == "PPO":
        config = PPOConfig().training(train_batch_size=69, minibatch_size=31, num_epochs=1)
        config.learners(learner_class=AuditedPPO)
    else:
        config = APPOConfig() if algorithm == "APPO" else IMPALAConfig()
        config.training(train_batch_size=69).reporting(min_time_s_per_iteration=0)
        learner = AuditedAPPO if algorithm == "APPO" else AuditedIMPALA
        config.learners(num_learners=0, learner_class=learner)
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
        algo.train()
        deadline = time.monotonic() + 120  # APPO and IMPALA do not wait for their learner.
        while time.monotonic() < deadline:
            algo.train()
            if len(audit_of(algo)) >= 2 * updates:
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


class ManyAgents(MultiAgentEnv):
    """Each agent plays a NoiseEnv of its own, all at once or in turns with long waits."""

    def __init__(self, config):
        super().__init__()
        self.order = config["order"]
        self.possible_agents = ["a", "b", "c"]
        self.agents = list(self.possible_agents)
        self.games = {agent: NoiseEnv(config) for agent in self.agents}
        self.observation_spaces = dict.fromkeys(self.agents, config["spaces"][0])
        self.action_spaces = dict.fromkeys(self.agents, config["spaces"][1])
        self.random = np.random.default_rng(0)
        for seed, game in enumerate(self.games.values()):
            game.reset(seed=seed)

    def to_act(self):
        if self.order == "together" or (self.order == "together at first" and self.t == 0):
            return self.possible_agents
        if self.order == "late":
            return self.possible_agents[: 1 + self.t // 3]
        if self.order == "round":
            return [self.possible_agents[self.t % 3]]
        return [str(self.random.choice(self.possible_agents, p=[0.85, 0.1, 0.05]))]

    def observe(self, agents, final=False):
        self.seen.update(agents)
        return {agent: self.games[agent].observe(final) for agent in agents}

    def reset(self, *, seed=None, options=None):
        self.t, self.seen, self.length = 0, set(), self.random.integers(5, 90)
        return self.observe(self.to_act()), {}

    def step(self, actions):
        rewards = {}
        for agent, action in actions.items():
            self.games[agent].check(action)
            rewards[agent] = self.random.normal()
        self.t += 1
        over = self.t == self.length
        obs = self.observe(sorted(self.seen), final=True) if over else self.observe(self.to_act())
        return obs, rewards, {"__all__": bool(over)}, {"__all__": False}, {}


def many_agents_config(algorithm, specs, order, obs_space=BOX, action_space=THREE, lr=0.0):
    """One spec is shared by all agents; of two, agent "a" has the first."""
    names = [f"policy{i}" for i in range(len(specs))]
    spec = MultiRLModuleSpec(rl_module_specs=dict(zip(names, specs, strict=True)))
    config = small_config(algorithm, spec, lr=lr)
    config.environment(ManyAgents, env_config={"spaces": (obs_space, action_space), "order": order})
    return config.multi_agent(
        policies=set(names),
        policy_mapping_fn=lambda agent, *_, **__: names[0 if agent == "a" else -1],
    )


def built(obs_space=BOX, action_space=THREE, inference_only=False, kind=recurrent_spec, **options):
    spec = kind(**{"hidden_size": 8, **options})
    spec.observation_space, spec.action_space = obs_space, action_space
    spec.inference_only = inference_only
    return spec.build()


def batch_for(module, rows, steps):
    space = module.observation_space
    samples = [[leaf.sample() for _ in range(rows * steps)] for leaf in leaf_spaces(space)]
    leaves = [torch.as_tensor(np.stack(x)).unflatten(0, (rows, steps)) for x in samples]
    state = tree.map_structure(lambda x: x.expand(rows, *x.shape), module.get_initial_state())
    return {"obs": nest_values(space, leaves), "state_in": state}
