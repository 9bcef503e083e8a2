"""What is worth knowing about a ported class."""

from migrate.codes.rules import note

IS_TRAINING = note(
    "M301",
    "is_training is always False",
    "That is what Ray 2's old stack gave `forward`, even in updates. Ray 1 gave True there.",
    "Read `self.training` to tell updates from rollouts.",
    example="""
      def forward(self, input_dict, state, seq_lens):
          features = self.body(input_dict["obs"])
    -     self.features = F.dropout(features, training=input_dict.is_training)
    +     self.features = F.dropout(features, training=self.training)
          return self.pi(self.features), state
    """,
)
CLASS_LEVEL_LAYER = note(
    "M302",
    "layer in a class attribute",
    "As before, all instances in a process share its weights, those of different policies too.",
    "Build or deep-copy it in the constructor if each policy should have its own.",
    example="""
      class Net(TorchModelV2, nn.Module):
    -     encoder = nn.Linear(4, 16)
    +     def __init__(self, obs_space, action_space, num_outputs, model_config, name):
    +         ...
    +         self.encoder = nn.Linear(4, 16)
    """,
)
NEEDS_CONFIGURE = note(
    "M303",
    "reads earlier steps",
    "The new stack does not supply previous actions, rewards or frames by itself.",
    "Call `rlmodule_rnn.configure(config)`; the port raises an error without it.",
    example="""
    - def forward(self, input_dict, state, seq_lens):
    -     reward = input_dict["prev_rewards"][:, None]
    -     self.features = self.body(input_dict["obs"]) + reward
    -     return self.pi(self.features), state
    + config = PPOConfig().rl_module(rl_module_spec=RLModuleSpec(module_class=Net))
    + algo = configure(config).build_algo()
    """,
)
METRICS = note(
    "M304",
    "metrics() is never called under DQN or SAC",
    "Only PPO, APPO, IMPALA and PG ask a port for metrics. Training is not affected.",
    "Log them with `self.metrics.log_value` in a Learner or a callback.",
    example="""
    - def metrics(self):
    -     return {"pi_norm": self.pi.weight.norm().item()}
    -
    - algo = DQNConfig().training(model={"custom_model": Net}).build()
    + class Report(RLlibCallback):
    +     def on_train_result(self, *, algorithm, result, **kwargs):
    +         result["pi_norm"] = algorithm.get_module().pi.weight.norm().item()
    """,
)
RENAMED = note(
    "M305",
    "attribute renamed",
    "An RLModule has a member of the same name, so the model's own got the prefix `legacy_`. "
    "`state_dict` keys are unchanged.",
    "Use the new name in code outside the class.",
    example="""
      def __init__(self, obs_space, action_space, num_outputs, model_config, name):
          ...
    -     self.config = {"width": 16}
    +     self.options = {"width": 16}
    """,
)
