"""What `migrate` changes for you."""

from migrate.codes.rules import rewrite

PORT = rewrite(
    "M001",
    "port the class",
    "The class becomes a `PortedModule` and gains the RLModule methods. Old layers and helpers "
    "come from `rlmodule_rnn.ported`.",
    example="""
    - class Net(TorchModelV2, nn.Module):
    -     def value_function(self):
    -         return self.vf(self.features).squeeze(1)
    + class Net(PortedModule):
    +     def compute_values(self, batch, embeddings=None):
    +         if embeddings is None:
    +             embeddings = self._forward(batch)[Columns.EMBEDDINGS]
    +         return self.vf(embeddings).squeeze(1)
    """,
)
GYM = rewrite(
    "M002",
    "gym to gymnasium",
    "RLlib takes only gymnasium's spaces. Where envs have gym's old interface, `gym` becomes "
    "`rlmodule_rnn.upgrade.gym`, which keeps it. Changed in ported files, training scripts, the "
    "files that they import, and those that share their envs.",
    example="""
    - from gym.spaces import Box
    + from gymnasium.spaces import Box
    """,
)
MOVED = rewrite(
    "M003",
    "moved Ray names",
    "An import that the installed Ray lacks is pointed at the new place, or dropped if unused. "
    "Where only annotations use it, they become `Any`.",
    example="""
    - from ray.rllib.utils.torch_ops import FLOAT_MIN
    + from ray.rllib.utils.torch_utils import FLOAT_MIN

      ILLEGAL = FLOAT_MIN
    """,
)
NUMPY = rewrite(
    "M004",
    "removed NumPy names",
    "`np.product`, `np.float`, `np.int` and the like become what NumPy 2 has in their place.",
    example="""
    - SIZE = np.product((3, 4), dtype=np.int)
    + SIZE = np.prod((3, 4), dtype=int)
    """,
)
DIRECT_FORM = rewrite(
    "M005",
    "simplify to the direct form",
    "A port's old methods become `setup`, `_forward` and `compute_values` wherever that is safe. "
    "The report says what kept a class in the general form, which computes the same.",
    example="""
    - def forward(self, input_dict, state, seq_lens):
    -     self.features = self.body(input_dict["obs_flat"])
    -     return self.pi(self.features), state
    + def _forward(self, batch, **kwargs):
    +     features = self.body(self.flat_obs_from(batch))
    +     return {Columns.ACTION_DIST_INPUTS: self.pi(features), Columns.EMBEDDINGS: features}
    """,
)
CONFIG = rewrite(
    "M010",
    "move a config to the new stack",
    "Settings get their new names and builder methods, `model` becomes an `RLModuleSpec`, and "
    "`configure` or `upgrade_config` is called where RLlib is given the config.",
    example="""
    - config = PPOConfig().rollouts(num_rollout_workers=2).training(num_sgd_iter=4)
    - algo = config.build()
    + config = PPOConfig().env_runners(num_env_runners=2).training(num_epochs=4)
    + algo = upgrade_config(config).build_algo()
    """,
)
RESULT_KEYS = rewrite(
    "M011",
    "result keys",
    "`episode_reward_mean`, `timesteps_total` and the like get their new paths in stop conditions, "
    "in Tune's metrics and in subscripts.",
    example="""
    - tune.run("PPO", stop={"episode_reward_mean": 150})
    + tune.run("PPO", stop={"env_runners/episode_return_mean": 150})
    """,
)
TUNE_ARGUMENTS = rewrite(
    "M012",
    "Tune's arguments and paths",
    "`local_dir` becomes `storage_path`, `RunConfig` and `report` become Tune's, and arguments "
    "that no longer choose anything, such as `local_mode`, are dropped.",
    example="""
    - tune.run("PPO", local_dir="runs")
    + tune.run("PPO", storage_path=os.path.abspath("runs"))
    """,
)
AGENTS = rewrite(
    "M013",
    "list a multi-agent env's agents and spaces",
    "In a project without M014, the constructor of a `MultiAgentEnv` with `_agent_ids` or with one "
    "space for all agents also "
    "sets `possible_agents`, `observation_spaces` and `action_spaces`.",
    example="""
      class Duel(MultiAgentEnv):
          def __init__(self, config=None):
              self._agent_ids = {"left", "right"}
              self.observation_space = self.action_space = Discrete(2)
    +         self.possible_agents = list(self._agent_ids)
    +         self.agents = list(self._agent_ids)
    +         self.observation_spaces = dict.fromkeys(self.possible_agents, self.observation_space)
    +         self.action_spaces = dict.fromkeys(self.possible_agents, self.action_space)
    """,
)
ADAPTER = rewrite(
    "M014",
    "run on the adapted algorithms",
    "A project with old callbacks, acting, policy handles, checkpoints or envs gets its algorithms "
    "from `rlmodule_rnn.upgrade`. They run on the new stack and keep the old members and result "
    "keys, so that this code stays as it is.",
    example="""
    - algo = PPO({"env": "CartPole-v1"})
    + algo = PPO(upgrade_config({"env": "CartPole-v1"}, PPO, written_for="2"))
      action = algo.compute_single_action(obs)
    """,
)
DEPENDENCIES = rewrite(
    "M015",
    "dependency files",
    "They get `rlmodule-rnn`, and lose the pins that it cannot be installed with.",
    example="""
      # requirements.txt
    - ray[rllib]==2.9.3
    + ray[rllib]
    + rlmodule-rnn
    """,
)
