"""Porting model classes."""

from migrate.codes.rules import Level, rule

PORT = rule(
    "M001",
    Level.REWRITE,
    "port the class",
    "The class becomes a `PortedModule` and gains the RLModule methods. Old layers and helpers "
    "come from `rlmodule_rnn.ported`.",
)
GYM = rule(
    "M002",
    Level.REWRITE,
    "gym to gymnasium",
    "RLlib takes only gymnasium's spaces. Changed in ported files, the files they import, and "
    "training scripts.",
)
MOVED = rule(
    "M003",
    Level.REWRITE,
    "moved Ray names",
    "An import that the installed Ray lacks is pointed at the new place, or dropped if unused.",
)
NUMPY = rule(
    "M004",
    Level.REWRITE,
    "removed NumPy names",
    "`np.product`, `np.float`, `np.int` and the like become what NumPy 2 has in their place.",
)
DIRECT_FORM = rule(
    "M005",
    Level.REWRITE,
    "simplify to the direct form",
    "A port's old methods become `setup`, `_forward` and `compute_values` wherever that is safe. "
    "The report says what kept a class in the general form, which computes the same.",
)

TENSORFLOW = rule(
    "M101",
    Level.MANUAL,
    "TensorFlow model",
    "The new stack runs only PyTorch.",
    "Rewrite the model in PyTorch, or delete it if a torch twin exists.",
)
ALGORITHM_BASE = rule(
    "M102",
    Level.MANUAL,
    "base class with its own heads",
    "The base class, such as that of DQN, SAC or DDPG, supplies networks that a port would lack.",
    "For PPO, APPO or IMPALA, inherit from TorchModelV2 and nn.Module and run migrate again. "
    "For other algorithms, write an RLModule with that algorithm's outputs.",
)
BUILT_IN_MEMORY = rule(
    "M103",
    Level.MANUAL,
    "built on RLlib's LSTM or attention model",
    "`LSTMWrapper`, `AttentionWrapper` and `GTrXLNet` have no replacement as bases or parts.",
    "Let the class return features and set `use_lstm` or `use_attention` in its model config, or "
    "give it a recurrent layer of its own. Then run migrate again.",
)
BASE_OUTSIDE = rule(
    "M104",
    Level.MANUAL,
    "base class outside the migrated path",
    "A class can be ported only together with its ancestors, and migrate writes only inside PATH.",
    "Run migrate on a folder that holds both, or name both paths.",
)
PARENT_NOT_PORTED = rule(
    "M105",
    Level.MANUAL,
    "parent not ported",
    "A class can be ported only together with its ancestors.",
    "Resolve the parent's finding, then run migrate again.",
)
BROKEN_CONSTRUCTOR = rule(
    "M106",
    Level.MANUAL,
    "constructor reads an attribute too early",
    "The base constructor sets this attribute, so the class could not be built on the old stack.",
    "Use the constructor's argument instead of the attribute, then run migrate again.",
)
MIXIN_CONFLICT = rule(
    "M107",
    Level.MANUAL,
    "mixin or metaclass conflicts with RLModule",
    "A mixin that other code shares uses a name that means something else on an RLModule, or the "
    "class has a metaclass of its own.",
    "Rename it in the mixin, or give this model its own copy, then run migrate again.",
)
BASE_UNKNOWN = rule(
    "M108",
    Level.MANUAL,
    "base class not found",
    "The class has a legacy model's methods, but its base is computed or lives in another package.",
    "Inherit from the base by name and migrate the folder that defines it too.",
)
SUBCLASS_OUTSIDE = rule(
    "M109",
    Level.MANUAL,
    "subclass outside the migrated path",
    "Its parent is an RLModule now, while the subclass is still written for the old stack.",
    "Run migrate on the subclass's file too.",
)
NOT_A_MODULE = rule(
    "M110",
    Level.MANUAL,
    "does not inherit from nn.Module",
    "`TorchModelV2` refuses a subclass that is not also an `nn.Module`.",
    "Add `nn.Module` to the bases and call `nn.Module.__init__(self)` first.",
)
PARENT_IS_DIRECT = rule(
    "M111",
    Level.MANUAL,
    "parent has no old methods left",
    "The parent was ported earlier, to the direct form, and no longer calls `__init__`, `forward` "
    "or `value_function`.",
    "Run `migrate undo` on the parent, then migrate both together. Or override `setup`, `_forward` "
    "and `compute_values` instead.",
)

CUSTOM_LOSS = rule(
    "M201",
    Level.MANUAL,
    "custom_loss is never called",
    "Losses belong to the Learner on the new stack, so training would go on without this term.",
    "Subclass the algorithm's torch Learner, add the term in `compute_loss_for_module`, pass it as "
    "`config.learners(learner_class=...)`, and delete or rename this method.",
)
ACTION_DISTRIBUTION = rule(
    "M202",
    Level.MANUAL,
    "custom action distribution",
    "The new stack has another distribution interface and ignores `custom_action_dist`.",
    "Remove it if it equals the default. Otherwise port it to RLlib's `Distribution`, splitting on "
    "the last axis, and set `self.action_dist_cls` at the top of `setup`.",
)
CENTRAL_CRITIC = rule(
    "M203",
    Level.MANUAL,
    "central critic",
    "A custom Policy called this method. Nothing does now, so `value_function` is the critic.",
    "Put the other agents' data into the observation and call it from `value_function`, or add "
    "that data in a learner connector and call it from `compute_values`.",
)
REPEATED = rule(
    "M204",
    Level.MANUAL,
    "Repeated observations",
    "The new stack does not batch `Repeated` spaces, and a port refuses them.",
    "Make the env return a Box padded to the largest length and a second entry with the length.",
)
NO_VALUE_FUNCTION = rule(
    "M205",
    Level.MANUAL,
    "no value_function",
    "PPO, APPO and IMPALA need a value for each step.",
    "Add a `value_function` that returns one value for each row of the last `forward`.",
)
GLOBAL_LAYER = rule(
    "M206",
    Level.MANUAL,
    "layer shared through a global",
    "Only modules in one process share the layer, and each module's optimizer steps it separately.",
    "Build the layer in the constructor, or share it through a `MultiRLModule`.",
)
UNSUPPLIED_INPUT = rule(
    "M207",
    Level.MANUAL,
    "input that a port does not get",
    "A port gets the observation and earlier observations, actions and rewards, nothing else.",
    "Put the value into the observation, or keep it in the model's state.",
)
OLD_STACK_REMAINS = rule(
    "M208",
    Level.MANUAL,
    "still uses the old stack",
    "This name belongs to the old stack and has no replacement, so the file depends on both.",
    "Rewrite or delete the code that uses it.",
)
IMPORT_GONE = rule(
    "M209",
    Level.MANUAL,
    "import no longer exists",
    "The installed package has no such name, so this line fails when it runs.",
    "Rewrite or delete the code that uses it, or move it to a file that the model does not import.",
)
CUSTOM_MODEL_CONFIG = rule(
    "M210",
    Level.MANUAL,
    "config still uses custom_model",
    "The new stack takes a module from a spec. This config was left because its model is not "
    "ported or not registered, is for DQN or SAC, or could not be traced to an algorithm.",
    "Resolve the model's own finding and run migrate again. Or use "
    "`config.rl_module(rl_module_spec=RLModuleSpec(module_class=YourModel, "
    "model_config=<the old model dict without custom_model>))`, then `configure(config)`.",
)
OLD_STYLE_ENV = rule(
    "M211",
    Level.MANUAL,
    "env has gym's old interface",
    "gymnasium passes `seed` and `options` to `reset` and expects other return values.",
    "Write `reset(self, *, seed=None, options=None)` returning `(obs, info)`, and return "
    "`(obs, reward, terminated, truncated, info)` from `step`.",
)
UNDEFINED = rule(
    "M212",
    Level.MANUAL,
    "undefined name",
    "The model uses a name or a method that nothing defines, and fails when that line runs.",
    "Define or import it, or delete the line.",
)
NEEDS_OUTSIDE = rule(
    "M213",
    Level.MANUAL,
    "imports a broken file outside the migrated path",
    "That file fails on import, and migrate mends only what is inside PATH.",
    "Run migrate on a folder that holds both files.",
)
OLD_MEMBER_NAME = rule(
    "M214",
    Level.MANUAL,
    "helper uses a renamed member",
    "A helper is handed the model and reads a member whose name now means something else.",
    "Use the new name.",
)

IS_TRAINING = rule(
    "M301",
    Level.NOTE,
    "is_training is always False",
    "That is what Ray 2's old stack gave `forward`, even in updates. Ray 1 gave True there.",
    "Read `self.training` to tell updates from rollouts.",
)
CLASS_LEVEL_LAYER = rule(
    "M302",
    Level.NOTE,
    "layer in a class attribute",
    "As before, all instances in a process share its weights, those of different policies too.",
    "Build or deep-copy it in the constructor if each policy should have its own.",
)
NEEDS_CONFIGURE = rule(
    "M303",
    Level.NOTE,
    "reads earlier steps",
    "The new stack does not supply previous actions, rewards or frames by itself.",
    "Call `rlmodule_rnn.configure(config)`; the port raises an error without it.",
)
METRICS = rule(
    "M304",
    Level.NOTE,
    "metrics() is never called",
    "The new stack does not ask a module for metrics. Training is not affected.",
    "Log them with `self.metrics.log_value` in a Learner or a callback.",
)
RENAMED = rule(
    "M305",
    Level.NOTE,
    "attribute renamed",
    "An RLModule has a member of the same name, so the model's own got the prefix `legacy_`. "
    "`state_dict` keys are unchanged.",
    "Use the new name in code outside the class.",
)
