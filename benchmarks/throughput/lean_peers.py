"""PPO libraries that keep their steps in arrays, on the network and the envs that they favour.

The policy and the critic each have a core, a dense layer and a head. Actions are continuous, with a
spread that does not depend on the observation, and there are many envs with short rollouts.
"""

import contextlib
import io
import tempfile
from itertools import product

import numpy as np
import torch
from rl_games.torch_runner import Runner
from rsl_rl.algorithms import PPO
from rsl_rl.models import RNNModel
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torchrl import modules
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value.functional import vec_generalized_advantage_estimate

from throughput.race import Contender, count_parameters
from throughput.work import (
    BATCH,
    EPOCHS,
    LEARNING_RATE,
    MANY_ENVS,
    MAX_SEQ_LEN,
    MINIBATCH,
    SteeredCartPole,
)

_STEPS = BATCH // MANY_ENVS


class _Poles:
    """The leanest vector env: one that has ended starts again within the same step."""

    def __init__(self) -> None:
        self.envs = [SteeredCartPole() for _ in range(MANY_ENVS)]
        self.obs = np.stack([env.reset(seed=i)[0] for i, env in enumerate(self.envs)])

    def reset(self) -> np.ndarray:
        return self.obs.copy()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict]:
        rewards, dones = np.empty(MANY_ENVS, np.float32), np.empty(MANY_ENVS, bool)
        for i, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            self.obs[i], rewards[i], dones[i], _, _ = env.step(action)
            if dones[i]:
                self.obs[i] = env.reset()[0]
        return self.obs.copy(), rewards, dones, {}

    def set_train_info(self, *args: object) -> None:
        """rl_games calls this."""


class RslRl(Contender):
    amount = BATCH

    def __init__(self, core: str, width: int) -> None:
        self.envs = _Poles()
        self.obs = obs = self._seen(self.envs.reset())
        shape = {"hidden_dims": [width], "activation": "tanh"}
        shape |= {"rnn_type": core, "rnn_hidden_dim": width}
        groups, gaussian = {"actor": ["x"], "critic": ["x"]}, {"class_name": "GaussianDistribution"}
        actor = RNNModel(obs, groups, "actor", 1, distribution_cfg=gaussian, **shape)
        critic = RNNModel(obs, groups, "critic", 1, **shape)
        storage = RolloutStorage("rl", MANY_ENVS, _STEPS, obs, [1], "cpu")
        schedule = {"learning_rate": LEARNING_RATE, "schedule": "fixed"}
        self.ppo = PPO(actor, critic, storage, EPOCHS, BATCH // MINIBATCH, **schedule)
        self.parameters = count_parameters(actor) + count_parameters(critic)
        self.count_trained(actor, "get_output_log_prob", lambda x: x.numel() * (x.ndim == 3))

    @staticmethod
    def _seen(obs: np.ndarray) -> TensorDict:
        return TensorDict({"x": torch.from_numpy(obs)}, [MANY_ENVS])

    def iterate(self) -> None:
        with torch.inference_mode():
            for _ in range(_STEPS):
                obs, rewards, dones, _ = self.envs.step(self.ppo.act(self.obs).numpy())
                self.obs = self._seen(obs)
                self.ppo.process_env_step(self.obs, torch.tensor(rewards), torch.tensor(dones), {})
            self.ppo.compute_returns(self.obs)
        self.ppo.update()


class RlGames(Contender):
    amount = BATCH

    def __init__(self, core: str, width: int) -> None:
        self.folder = tempfile.TemporaryDirectory()
        default = {"name": "default"}
        outputs = {"mu_activation": "None", "sigma_activation": "None", "fixed_sigma": True}
        outputs |= {"mu_init": default, "sigma_init": {"name": "const_initializer", "val": 0}}
        network = {
            "name": "actor_critic",
            "separate": True,
            "space": {"continuous": outputs},
            "mlp": {"units": [width], "activation": "tanh", "initializer": default},
            "rnn": {"name": core, "units": width, "layers": 1, "before_mlp": True},
        }
        spaces = {"observation_space": SteeredCartPole.observation_space}
        config = {
            "name": "race",
            "train_dir": self.folder.name,
            "device": "cpu",
            "env_name": "poles",
            "env_info": spaces | {"action_space": SteeredCartPole.action_space},
            "reward_shaper": {},
            "num_actors": MANY_ENVS,
            "horizon_length": _STEPS,
            "seq_length": MAX_SEQ_LEN,
            "minibatch_size": MINIBATCH,
            "mini_epochs": EPOCHS,
            "learning_rate": LEARNING_RATE,
            "lr_schedule": None,
            "gamma": 0.99,
            "tau": 0.95,
            "e_clip": 0.3,
            "critic_coef": 1,
            "entropy_coef": 0,
            "bounds_loss_coef": 0,
            "grad_norm": 1,
            "normalize_advantage": True,
            "normalize_input": False,
            "clip_value": False,
        }
        names = {"algo": {"name": "a2c_continuous"}, "model": {"name": "continuous_a2c_logstd"}}
        with contextlib.redirect_stdout(io.StringIO()):
            runner = Runner()
            runner.load({"params": names | {"network": network, "config": config}})
            agent = runner.algo_factory.create(
                "a2c_continuous", base_name="race", params=runner.params
            )
        torch.set_num_threads(1)  # Its runner has raised that.
        agent.vec_env = _Poles()
        agent.init_tensors()
        agent.obs = agent.env_reset()
        self.iterate, self.parameters = agent.train_epoch, count_parameters(agent.model)
        self.count_trained(agent, "calc_gradients", lambda batch: len(batch["actions"]))


class TorchRL(Contender):
    """Its recurrent modules, advantages and loss. Its collector would add work to the lean envs."""

    amount = BATCH

    def __init__(self, core: str, width: int) -> None:
        kind, states = (modules.LSTMModule, "hc") if core == "lstm" else (modules.GRUModule, "h")

        def tower(name: str, head: nn.Module, outputs: list[str]) -> list[nn.Module]:
            keys = [name + state for state in states]
            after = [("next", key) for key in keys]
            memory = kind(2, width, in_keys=["x", *keys, "is_init"], out_keys=[name, *after])
            layers = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1), head)
            return [memory, TensorDictModule(layers, [name], outputs)]

        self.actor = modules.ProbabilisticActor(
            TensorDictSequential(*tower("policy", _WithSpread(), ["loc", "scale"])),
            ["loc", "scale"],
            distribution_class=modules.IndependentNormal,
            return_log_prob=True,
        )
        self.critic = TensorDictSequential(*tower("value", nn.Identity(), ["state_value"]))
        self.loss = ClipPPOLoss(self.actor, self.critic, entropy_bonus=False, functional=False)
        self.optimizer = torch.optim.Adam(self.loss.parameters(), LEARNING_RATE)
        self.parameters, self.envs = count_parameters(self.loss), _Poles()
        first = {"x": self.envs.reset(), "is_init": np.ones((MANY_ENVS, 1), bool)}
        self.now = TensorDict(first, [MANY_ENVS])
        for name, state in product(("policy", "value"), states):
            self.now[name + state] = torch.zeros(MANY_ENVS, 1, width)

    @torch.no_grad()
    def sample(self) -> TensorDict:
        steps = []
        for _ in range(_STEPS):
            step = self.critic(self.actor(self.now))
            obs, rewards, dones, _ = self.envs.step(step["action"].numpy())
            step["reward"], step["done"] = rewards[:, None], dones[:, None]
            self.now = step.pop("next").update({"x": obs, "is_init": step["done"]})
            steps.append(step)
        batch = torch.stack(steps, 1)
        values, last = batch["state_value"], self.critic(self.now.clone())["state_value"]
        following = torch.cat([values[:, 1:], last[:, None]], 1)
        batch["advantage"], batch["value_target"] = vec_generalized_advantage_estimate(
            0.99, 0.95, values, following, batch["reward"], batch["done"]
        )
        return batch

    def iterate(self) -> None:
        batch = self.sample()
        for _ in range(EPOCHS):
            for rows in torch.randperm(MANY_ENVS).split(MINIBATCH // _STEPS):
                with modules.set_recurrent_mode(True):
                    losses = self.loss(batch[rows])
                self.optimizer.zero_grad()
                (losses["loss_objective"] + losses["loss_critic"]).backward()
                self.optimizer.step()
                self.trained += len(rows) * _STEPS


class _WithSpread(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(1))

    def forward(self, mean: Tensor) -> tuple[Tensor, Tensor]:
        return mean, self.log_std.exp().expand_as(mean)
