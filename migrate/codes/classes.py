"""What is left to do in a ported class."""

from migrate.codes.rules import manual

CUSTOM_LOSS = manual(
    "M201",
    "custom_loss is never called under DQN or SAC",
    "Only PPO, APPO, IMPALA and PG call it, so training would go on without this term.",
    "Subclass the algorithm's torch Learner, add the term in `compute_loss_for_module`, pass it as "
    "`config.learners(learner_class=...)`, and delete or rename this method.",
    example="""
    - def custom_loss(self, policy_loss, loss_inputs):
    -     return [loss + 0.01 * self.pi.weight.square().sum() for loss in policy_loss]
    -
    - algo = DQNConfig().training(model={"custom_model": Net}).build()
    + from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
    +
    + class WithPenalty(DQNTorchLearner):
    +     def compute_loss_for_module(self, *, module_id, **kwargs):
    +         loss = super().compute_loss_for_module(module_id=module_id, **kwargs)
    +         return loss + 0.01 * self.module[module_id].unwrapped().pi.weight.square().sum()
    +
    + config = DQNConfig().learners(learner_class=WithPenalty)
    """,
    recipe="custom-loss",
)
ACTION_DISTRIBUTION = manual(
    "M202",
    "action distribution is not ported",
    "`migrate` ports the torch distributions that are registered with `ModelCatalog`, for configs "
    "that it can upgrade. This one is for TensorFlow, is not registered in the migrated code, or "
    "is named by a config that is left as it was.",
    "Remove it if it equals the default. Otherwise write it in torch, register it, and run "
    "`migrate` on its file and the config together.",
    example="""
      class Cooled(TorchCategorical):
          def __init__(self, inputs, model):
              super().__init__(inputs / 0.5, model)

    + ModelCatalog.register_custom_action_dist("cooled", Cooled)
      algo = PPO({"model": {"custom_action_dist": "cooled"}})
    """,
    recipe="action-distribution",
)
CENTRAL_CRITIC = manual(
    "M203",
    "central critic",
    "A custom Policy called this method, and no ported one does. So `value_function` is the "
    "critic.",
    "Run `migrate` on the Policy and the model together. If that Policy does not port, put the "
    "other agents' data into the observation, use it in `value_function`, and delete this method.",
    example="""
    - def central_value_function(self, obs, other_obs):
    -     return self.vf(torch.cat([obs, other_obs], dim=1)).squeeze(1)
    + def forward(self, input_dict, state, seq_lens):
    +     self.seen = input_dict["obs"]  # The env now adds "other".
    +     return self.pi(self.body(self.seen["own"])), state
    +
    + def value_function(self):
    +     both = torch.cat([self.seen["own"], self.seen["other"]], dim=1)
    +     return self.vf(both).squeeze(1)
    """,
    recipe="central-critic",
)
REPEATED = manual(
    "M204",
    "Repeated observations",
    "The new stack does not batch `Repeated` spaces, and a port refuses them.",
    "Make the env return a Box padded to the largest length, and flags for its real rows.",
    example="""
      def forward(self, input_dict, state, seq_lens):
    -     items = input_dict["obs"]  # Repeated(Box(-1, 1, (4,)), max_len=5)
    -     real = torch.arange(items.max_len) < items.lengths[:, None]
    -     self.features = (self.body(items.values) * real[..., None]).sum(1)
    +     obs = input_dict["obs"]  # Dict(items=Box(-1, 1, (5, 4)), real=MultiBinary(5))
    +     self.features = (self.body(obs["items"]) * obs["real"][..., None]).sum(1)
          return self.pi(self.features), state
    """,
    recipe="repeated",
)
NO_VALUE_FUNCTION = manual(
    "M205",
    "no value_function",
    "PPO, APPO and IMPALA need a value for each step.",
    "Add a `value_function` that returns one value for each row of the last `forward`.",
    example="""
      def value_function(self):
    -     raise NotImplementedError
    +     return self.vf(self.features).squeeze(1)
    """,
)
GLOBAL_LAYER = manual(
    "M206",
    "global layer under APPO or IMPALA",
    "The learner's thread and the local env runner would both write to that one layer. Under the "
    "other algorithms, policies share such a layer as they did.",
    "Build the layer in the constructor, share it through a `MultiRLModule`, or train with PPO.",
    example="""
    - ENCODER = nn.Linear(4, 16)
    -
      def __init__(self, obs_space, action_space, num_outputs, model_config, name):
          ...
    -     self.body = ENCODER
    +     self.body = nn.Linear(4, 16)

      tune.run("IMPALA", config={"model": {"custom_model": Net}})
    """,
)
UNSUPPLIED_INPUT = manual(
    "M207",
    "input that a port does not get",
    "A port gets the observation and earlier observations, actions and rewards, nothing else.",
    "Put the value into the observation, or keep it in the model's state.",
    example="""
      def forward(self, input_dict, state, seq_lens):
    -     self.features = self.body(input_dict["opponent_obs"])
    +     self.features = self.body(input_dict["obs"]["opponent"])  # The env adds it.
          return self.pi(self.features), state
    """,
)
OLD_STACK_REMAINS = manual(
    "M208",
    "still uses the old stack",
    "This name belongs to the old stack and has no replacement, so the file depends on both.",
    "Rewrite or delete the code that uses it.",
    example="""
    - from ray.rllib.models.torch.modules import GRUGate
    + from my_layers import Gate  # A plain nn.Module of your own.

      def __init__(self, obs_space, action_space, num_outputs, model_config, name):
          ...
    -     self.gate = GRUGate(16)
    +     self.gate = Gate(16)
    """,
)
IMPORT_GONE = manual(
    "M209",
    "import no longer exists",
    "The installed package has no such name, so this line fails when it runs.",
    "Rewrite or delete the code that uses it, or move it to a file that the model does not import.",
    example="""
    - from ray.rllib.utils.torch_ops import Swish
    -
      def __init__(self, obs_space, action_space, num_outputs, model_config, name):
          ...
    -     self.activation = Swish()
    +     self.activation = nn.SiLU()
    """,
)
CUSTOM_MODEL_CONFIG = manual(
    "M210",
    "config still uses custom_model",
    "The new stack takes a module from a spec. This config was left because its model is not "
    "ported or not registered, is for offline learning, or could not be traced to an algorithm.",
    "Resolve the model's own finding and run migrate again. Or use "
    "`config.rl_module(rl_module_spec=RLModuleSpec(module_class=YourModel, "
    "model_config=<the old model dict without custom_model>))`, then `configure(config)`.",
    example="""
    - ModelCatalog.register_custom_model("net", Net)
    - algo = PPO({"model": {"custom_model": "nett", "max_seq_len": 10}})
    + spec = RLModuleSpec(module_class=Net, model_config={"max_seq_len": 10})
    + algo = configure(PPOConfig().rl_module(rl_module_spec=spec)).build_algo()
    """,
)
OLD_STYLE_ENV = manual(
    "M211",
    "env has gym's old interface",
    "RLlib's own algorithms, and gymnasium's envs and wrappers, pass `seed` and `options` to "
    "`reset` and have other return values. An upgraded algorithm takes an env with either.",
    "Write `reset(self, *, seed=None, options=None)` returning `(obs, info)`, and return "
    "`(obs, reward, terminated, truncated, info)` from `step`, or from PettingZoo's `last`.",
    example="""
      class Walk(gym.Env):
    -     def reset(self):
    -         return 0
    +     def reset(self, *, seed=None, options=None):
    +         super().reset(seed=seed)
    +         return 0, {}

          def step(self, action):
    -         return action, 1.0, action == 1, {}
    +         return action, 1.0, action == 1, False, {}
    """,
)
UNDEFINED = manual(
    "M212",
    "undefined name",
    "The model uses a name or a method that nothing defines, and fails when that line runs.",
    "Define or import it, or delete the line.",
    example="""
      def forward(self, input_dict, state, seq_lens):
    -     self.features = self.body(self.convert(input_dict["obs"]))
    +     self.features = self.body(input_dict["obs"].float())
          return self.pi(self.features), state
    """,
)
NEEDS_OUTSIDE = manual(
    "M213",
    "imports a broken file outside the migrated path",
    "That file fails on import, and migrate mends only what is inside PATH.",
    "Run migrate on a folder that holds both files.",
    example="""
    - # shared.py
    - from ray.rllib.utils.torch_ops import FLOAT_MIN
    -
    - ILLEGAL = FLOAT_MIN / 2
    -
    - # models/net.py
    - from shared import ILLEGAL
    -
    - class Net(TorchModelV2, nn.Module): ...
    -
    - # Run: migrate models
    + # Run: migrate .
    """,
)
OLD_MEMBER_NAME = manual(
    "M214",
    "helper uses a renamed member",
    "A helper is handed the model and reads a member whose name now means something else.",
    "Use the new name.",
    example="""
      def width_of(model):
    -     return model.config["width"]
    +     return model.legacy_config["width"]

      def __init__(self, obs_space, action_space, num_outputs, model_config, name):
          ...
          self.config = {"width": 16}
          print(width_of(self))
    """,
)
ASKS_FOR_MEMBER = manual(
    "M215",
    "asks for a member that every RLModule has",
    "The code tests whether the model has a member of this name. An old model did not unless it "
    "was given one, and a port always does, so the answer has changed.",
    "Give your own member another name, wherever it is set and read.",
    example="""
      def forward(self, input_dict, state, seq_lens):
    -     scale = 2.0 if "inference_only" in vars(self) else 1.0
    +     scale = 2.0 if "is_greedy" in vars(self) else 1.0
          self.features = self.body(input_dict["obs"])
          return self.pi(self.features) * scale, state
    """,
)
