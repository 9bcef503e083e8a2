"""The contenders that run on RLlib: a dense layer, an LSTM, and two heads on top of it."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from ray.rllib.algorithms import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlmodule_rnn import Agent, recurrent_spec
from throughput import legacy_project, work
from throughput.race import Contender, count_parameters
from throughput.work import BlindCartPole, CartPolesInTurns, TwoCartPoles


def rllibs_spec(width: int, module_class: type | None = None) -> RLModuleSpec:
    model = DefaultModelConfig(
        fcnet_hiddens=[width],
        use_lstm=True,
        lstm_cell_size=width,
        max_seq_len=work.MAX_SEQ_LEN,
        vf_share_layers=True,
    )
    return RLModuleSpec(module_class, model_config=model)


def our_spec(width: int, **options: object) -> RLModuleSpec:
    shape = {"hidden_size": width, "max_seq_len": work.MAX_SEQ_LEN, "vf_share_layers": True}
    return recurrent_spec(core="lstm", **shape, **options)


def lean_spec(core: str, width: int) -> RLModuleSpec:
    """The network of the lean peers."""
    layers = {"fcnet_hiddens": [], "head_fcnet_hiddens": [width], "free_log_std": True}
    return recurrent_spec(core=core, hidden_size=width, max_seq_len=work.MAX_SEQ_LEN, **layers)


def migrated_project() -> ModuleType:
    """What `migrate` makes of a copy of the legacy project."""
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(legacy_project.__file__, Path(folder, "migrated.py"))
        subprocess.run([sys.executable, "-m", "migrate", path], check=True, capture_output=True)
        found = importlib.util.spec_from_file_location("migrated", path)
        module = sys.modules["migrated"] = importlib.util.module_from_spec(found)
        found.loader.exec_module(module)
    return module


def ppo(
    spec: RLModuleSpec | None, env: type = BlindCartPole, runners: int = 0, envs: int = work.ENVS
) -> PPOConfig:
    config = (
        PPOConfig()
        .environment(env)
        .env_runners(num_env_runners=runners, num_envs_per_env_runner=envs)
        .training(train_batch_size=work.BATCH, minibatch_size=work.MINIBATCH)
        .training(lr=work.LEARNING_RATE, num_epochs=work.EPOCHS, lambda_=0.95)
        .training(use_kl_loss=False, kl_coeff=0.0)
        .debugging(seed=0, log_level="ERROR", log_sys_usage=False)
    )
    if issubclass(env, TwoCartPoles):
        spec = MultiRLModuleSpec(rl_module_specs={"shared": spec})
        config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    if env is CartPolesInTurns:
        # With less, RLlib alone cannot find the state of an agent that waits at a cut.
        config.env_runners(episode_lookback_horizon=3)
    if env is TwoCartPoles:
        config.training(train_batch_size=work.BATCH // 2)
    return config.rl_module(rl_module_spec=spec) if spec else config


class NewStack(Contender):
    def __init__(self, given: PPOConfig | Algorithm) -> None:
        self.algo = given if isinstance(given, Algorithm) else given.build_algo()
        self.amount = self.algo.config.train_batch_size
        self.envs_at_once = self.algo.config.num_envs_per_env_runner
        self.iterate, self.stop = self.algo.train, self.algo.stop
        (result,) = self.algo.learner_group.foreach_learner(lambda learner: learner)
        learner = result.get()
        (name,) = learner.module.keys()
        self.parameters = count_parameters(learner.module[name])
        self.count_trained(
            learner, "compute_losses", lambda *, batch, **_: batch[name]["loss_mask"].sum()
        )
        learner.update = self._with_equal_minibatches(learner.update)

    @staticmethod
    def _with_equal_minibatches(update: object) -> object:
        """Left alone, the new stack takes about 35 smaller gradient steps and not 32.

        It counts each episode's bootstrap step against `minibatch_size`, and rounds rows down.
        """

        def equal_update(*, training_data: object, **kwargs: object) -> object:
            lengths = np.array(
                [
                    len(own) + 1
                    for episode in training_data.episodes
                    for own in getattr(episode, "agent_episodes", {None: episode}).values()
                ]
            )
            rows = np.ceil(lengths / work.MAX_SEQ_LEN).sum()
            wanted = round(rows * work.MINIBATCH / work.BATCH) + 0.1
            kwargs["minibatch_size"] = int(np.ceil(wanted * lengths.sum() / rows))
            kwargs["num_total_minibatches"] = work.GRADIENT_STEPS
            return update(training_data=training_data, **kwargs)

        return equal_update

    def _on_remote_runners(self, function: object) -> list:
        if not self.algo.config.num_env_runners:
            return []
        return self.algo.env_runner_group.foreach_env_runner(function, local_env_runner=False)

    def cpu_seconds(self) -> float:
        return sum(self._on_remote_runners(lambda _: time.process_time())) + time.process_time()

    def env_steps(self) -> int:
        remote = self._on_remote_runners(lambda _: BlindCartPole.steps_taken)
        return sum(remote) + BlindCartPole.steps_taken


def old_ppo(**model: object) -> Algorithm:
    model |= {"max_seq_len": work.MAX_SEQ_LEN, "vf_share_layers": True}
    return ppo(None).api_stack(False, False).training(model=model).build_algo()


class OldStack(Contender):
    amount = work.BATCH

    def __init__(self, algo: Algorithm) -> None:
        self.iterate, self.stop = algo.train, algo.stop
        policy = algo.get_policy()
        self.parameters = count_parameters(policy.model)
        self.count_trained(policy, "loss", lambda model, dist, batch: batch["seq_lens"].sum())


class _Acting(Contender):
    """Samples actions one at a time, from a trained algorithm's module."""

    amount = 1000

    def __init__(self, config: PPOConfig) -> None:
        algo = config.build_algo()
        (count,) = algo.learner_group.foreach_learner(
            lambda x: count_parameters(x.module["default_policy"])
        )
        self.module, self.parameters = algo.get_module(), count.get()
        self.observations = np.random.default_rng(0).normal(size=(self.amount, 2)).astype("f")
        algo.stop()


class ModuleActing(_Acting):
    def iterate(self) -> None:
        module = self.module
        distribution = module.get_exploration_action_dist_cls()
        state = {key: x[None] for key, x in module.get_initial_state().items()}
        for obs in self.observations:
            batch = {"obs": torch.from_numpy(obs[None, None]), "state_in": state}
            outputs = module.forward_exploration(batch)
            state = outputs["state_out"]
            distribution.from_logits(outputs["action_dist_inputs"]).sample().item()


class AgentActing(_Acting):
    def __init__(self, config: PPOConfig) -> None:
        super().__init__(config)
        self.agent = Agent(self.module)

    def iterate(self) -> None:
        self.agent.reset()
        for obs in self.observations:
            self.agent.act(obs, explore=True)
