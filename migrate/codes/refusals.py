"""Why a class is not ported."""

from migrate.codes.rules import manual

TENSORFLOW = manual(
    "M101",
    "TensorFlow model",
    "The new stack runs only PyTorch.",
    "Rewrite the model in PyTorch, or delete it if a torch twin exists.",
    example="""
    - class Net(TFModelV2):
    + class Net(TorchModelV2, nn.Module):
          def value_function(self):
    -         return tf.reshape(self.vf(self.features), [-1])
    +         return self.vf(self.features).reshape(-1)
    """,
)
ALGORITHM_BASE = manual(
    "M102",
    "base class with its own heads",
    "The base class, such as that of DDPG or RNNSAC, supplies networks that a port would lack.",
    "For DDPG, TD3 or RNNSAC, delete the class and train `rlmodule_rnn.recurrent_sac_spec`, which "
    "has memory and masks. For PPO, APPO, IMPALA or DQN, inherit from TorchModelV2 and nn.Module "
    "and run migrate again.",
    example="""
    - from ray.rllib.algorithms.ddpg.ddpg_torch_model import DDPGTorchModel
    -
    - class Net(DDPGTorchModel): ...
    + spec = recurrent_sac_spec(core="gru")
    + algo = configure(SACConfig().rl_module(rl_module_spec=spec)).build_algo()
    """,
)
BUILT_IN_MEMORY = manual(
    "M103",
    "LSTM or attention wrapper with nothing to wrap",
    "The inherited `forward` takes its features from `_wrapped_forward`. The old catalog set that "
    "on its own wrapper, so this class ran only if it was patched into RLlib.",
    "Define `_wrapped_forward` in the class, name the class as `custom_model`, and run migrate "
    "again.",
    example="""
    - class Net(LSTMWrapper): ...
    + class Net(LSTMWrapper):
    +     def _wrapped_forward(self, input_dict, state, seq_lens):
    +         return input_dict["obs_flat"], state
    """,
)
BASE_OUTSIDE = manual(
    "M104",
    "base class outside the migrated path",
    "A class can be ported only together with its ancestors, and migrate writes only inside PATH.",
    "Run migrate on a folder that holds both, or name both paths.",
    example="""
    - # base.py
    - class Net(TorchModelV2, nn.Module): ...
    -
    - # child.py
    - from base import Net
    -
    - class Child(Net):
    -     def value_function(self):
    -         return 2 * super().value_function()
    -
    - # Run: migrate child.py
    + # Run: migrate base.py child.py
    """,
)
PARENT_NOT_PORTED = manual(
    "M105",
    "parent not ported",
    "A class can be ported only together with its ancestors.",
    "Resolve the parent's finding, then run migrate again.",
    example="""
    - class Net(TorchModelV2, nn.Module, metaclass=Registered): ...  # M107
    + class Net(TorchModelV2, nn.Module): ...

      class Child(Net): ...
    """,
)
BROKEN_CONSTRUCTOR = manual(
    "M106",
    "constructor reads an attribute too early",
    "The base constructor sets this attribute, so the class could not be built on the old stack.",
    "Use the constructor's argument instead of the attribute, then run migrate again.",
    example="""
      def __init__(self, obs_space, action_space, num_outputs, model_config, name):
    -     width = self.num_outputs
    +     width = num_outputs
          ...
    """,
)
MIXIN_CONFLICT = manual(
    "M107",
    "mixin or metaclass conflicts with RLModule",
    "A mixin that other code shares uses a name that means something else on an RLModule, or the "
    "class has a metaclass of its own.",
    "Rename it in the mixin, or give this model its own copy, then run migrate again.",
    example="""
      class Logs:
    -     def setup(self):
    +     def start_log(self):
              self.lines = []

      class Referee(Logs): ...

      class Net(Logs, TorchModelV2, nn.Module): ...
    """,
)
BASE_UNKNOWN = manual(
    "M108",
    "base class not found",
    "The class has a legacy model's methods, but its base is computed or lives in another package.",
    "Inherit from the base by name and migrate the folder that defines it too.",
    example="""
    - class Net(choose_base()):
    + class Net(TorchModelV2, nn.Module):
          def forward(self, input_dict, state, seq_lens): ...
    """,
)
SUBCLASS_OUTSIDE = manual(
    "M109",
    "subclass outside the migrated path",
    "Its parent is an RLModule now, while the subclass is still written for the old stack.",
    "Run migrate on the subclass's file too.",
    example="""
    - # base.py
    - class Net(TorchModelV2, nn.Module): ...
    -
    - # child.py
    - from base import Net
    -
    - class Child(Net):
    -     @override(TorchModelV2)
    -     def value_function(self):
    -         return 2 * super().value_function()
    -
    - # Run: migrate base.py
    + # Run: migrate child.py
    """,
)
NOT_A_MODULE = manual(
    "M110",
    "does not inherit from nn.Module",
    "`TorchModelV2` refuses a subclass that is not also an `nn.Module`.",
    "Add `nn.Module` to the bases and call `nn.Module.__init__(self)` first.",
    example="""
    - class Net(TorchModelV2):
    + class Net(TorchModelV2, nn.Module):
          def __init__(self, obs_space, action_space, num_outputs, model_config, name):
    -         super().__init__(obs_space, action_space, self.num_outputs, model_config, name)
    +         nn.Module.__init__(self)
    +         super().__init__(obs_space, action_space, num_outputs, model_config, name)
              ...
    """,
)
PARENT_IS_DIRECT = manual(
    "M111",
    "parent has no old methods left",
    "The parent was ported earlier, to the direct form, and no longer calls `__init__`, `forward` "
    "or `value_function`.",
    "Run `migrate undo` on the parent, then migrate both together. Or override `setup`, `_forward` "
    "and `compute_values` instead.",
    example="""
      class Net(PortedModule):
          def _forward(self, batch, **kwargs): ...
          def compute_values(self, batch, embeddings=None): ...

      class Child(Net):
    -     def value_function(self):
    -         return 2 * super().value_function()
    +     def compute_values(self, batch, embeddings=None):
    +         return 2 * super().compute_values(batch, embeddings)
    """,
)
