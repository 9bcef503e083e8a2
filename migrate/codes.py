"""Every rewrite and finding, under a code that never changes its meaning."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class Level(str, Enum):
    REWRITE = "rewrite"  #: Done for you.
    MANUAL = "manual"  #: Needs a person: gets a TODO comment and exit status 1.
    NOTE = "note"  #: Worth knowing; nothing is left to do.


@dataclass(frozen=True)
class Rule:
    code: str
    level: Level
    title: str
    why: str
    fix: str


@dataclass(frozen=True, order=True)
class Finding:
    path: Path
    line: int
    code: str
    message: str

    @property
    def rule(self) -> Rule:
        return RULES[self.code]


RULES: dict[str, Rule] = {}


def _rule(code: str, level: Level, title: str, why: str, fix: str = "") -> str:
    RULES[code] = Rule(code, level, title, why, fix)
    return code


PORT = _rule(
    "M001",
    Level.REWRITE,
    "port the class",
    "The class becomes a `PortedModule` and gains the RLModule methods. Old layers and helpers "
    "come from `rlmodule_rnn.ported`, and `get_initial_state` becomes `initial_state_list`.",
)
GYM = _rule(
    "M002",
    Level.REWRITE,
    "gym to gymnasium",
    "RLlib takes only gymnasium's spaces. Changed in ported files and the files they import.",
)
MOVED = _rule(
    "M003",
    Level.REWRITE,
    "moved Ray names",
    "An import that the installed Ray lacks is pointed at the new place, or dropped if unused.",
)
NUMPY = _rule(
    "M004",
    Level.REWRITE,
    "removed NumPy names",
    "`np.product`, `np.float`, `np.int` and the like become what NumPy 2 has in their place.",
)
DIRECT_FORM = _rule(
    "M005",
    Level.REWRITE,
    "simplify to the direct form",
    "A port's old methods become `setup`, `_forward` and `compute_values` wherever that is safe. "
    "The report says what kept a class in the general form, which computes the same.",
)

TENSORFLOW = _rule(
    "M101",
    Level.MANUAL,
    "TensorFlow model",
    "The new stack runs only PyTorch.",
    "Rewrite the model in PyTorch, or delete it if a torch twin exists.",
)
ALGORITHM_BASE = _rule(
    "M102",
    Level.MANUAL,
    "base class with its own heads",
    "The base class, such as that of DQN, SAC or DDPG, supplies networks that a port would lack.",
    "For PPO, APPO or IMPALA, inherit from TorchModelV2 and nn.Module and run migrate again. "
    "For other algorithms, write an RLModule with that algorithm's outputs.",
)
BUILT_IN_MEMORY = _rule(
    "M103",
    Level.MANUAL,
    "built on RLlib's LSTM or attention model",
    "`LSTMWrapper`, `AttentionWrapper` and `GTrXLNet` have no replacement.",
    "Give the class its own recurrent layer and `get_initial_state`, then run migrate again.",
)
BASE_OUTSIDE = _rule(
    "M104",
    Level.MANUAL,
    "base class outside the migrated path",
    "A class can be ported only together with its ancestors, and migrate writes only inside PATH.",
    "Run migrate on a folder that holds both, or name both paths.",
)
PARENT_NOT_PORTED = _rule(
    "M105",
    Level.MANUAL,
    "parent not ported",
    "A class can be ported only together with its ancestors.",
    "Resolve the parent's finding, then run migrate again.",
)
BROKEN_CONSTRUCTOR = _rule(
    "M106",
    Level.MANUAL,
    "constructor reads an attribute too early",
    "The base constructor sets this attribute, so the class could not be built on the old stack.",
    "Use the constructor's argument instead of the attribute, then run migrate again.",
)
MIXIN_CONFLICT = _rule(
    "M107",
    Level.MANUAL,
    "mixin or metaclass conflicts with RLModule",
    "A mixin that other code shares uses a name that means something else on an RLModule, or the "
    "class has a metaclass of its own.",
    "Rename it in the mixin, or give this model its own copy, then run migrate again.",
)
BASE_UNKNOWN = _rule(
    "M108",
    Level.MANUAL,
    "base class not found",
    "The class has a legacy model's methods, but its base is computed or lives in another package.",
    "Inherit from the base by name and migrate the folder that defines it too.",
)
SUBCLASS_OUTSIDE = _rule(
    "M109",
    Level.MANUAL,
    "subclass outside the migrated path",
    "Its parent is an RLModule now, while the subclass is still written for the old stack.",
    "Run migrate on the subclass's file too.",
)
NOT_A_MODULE = _rule(
    "M110",
    Level.MANUAL,
    "does not inherit from nn.Module",
    "`TorchModelV2` refuses a subclass that is not also an `nn.Module`.",
    "Add `nn.Module` to the bases and call `nn.Module.__init__(self)` first.",
)

CUSTOM_LOSS = _rule(
    "M201",
    Level.MANUAL,
    "custom_loss is never called",
    "Losses belong to the Learner on the new stack, so training would go on without this term.",
    "Subclass the algorithm's torch Learner, add the term in `compute_loss_for_module`, pass it as "
    "`config.learners(learner_class=...)`, and delete or rename this method.",
)
ACTION_DISTRIBUTION = _rule(
    "M202",
    Level.MANUAL,
    "custom action distribution",
    "The new stack has another distribution interface and ignores `custom_action_dist`.",
    "Remove it if it equals the default. Otherwise port it to RLlib's `Distribution`, splitting on "
    "the last axis, and set `self.action_dist_cls` in `setup` before `self.run_init()`.",
)
CENTRAL_CRITIC = _rule(
    "M203",
    Level.MANUAL,
    "central critic",
    "A custom Policy called this method. Nothing does now, so `value_function` is the critic.",
    "Put the other agents' data into the observation and call it from `value_function`, or add "
    "that data in a learner connector and call it from `compute_values`.",
)
REPEATED = _rule(
    "M204",
    Level.MANUAL,
    "Repeated observations",
    "The new stack does not batch `Repeated` spaces, and a port refuses them.",
    "Make the env return a Box padded to the largest length and a second entry with the length.",
)
NO_VALUE_FUNCTION = _rule(
    "M205",
    Level.MANUAL,
    "no value_function",
    "PPO, APPO and IMPALA need a value for each step.",
    "Add a `value_function` that returns one value for each row of the last `forward`.",
)
GLOBAL_LAYER = _rule(
    "M206",
    Level.MANUAL,
    "layer shared through a global",
    "Only modules in one process share the layer, and each module's optimizer steps it separately.",
    "Build the layer in the constructor, or share it through a `MultiRLModule`.",
)
UNSUPPLIED_INPUT = _rule(
    "M207",
    Level.MANUAL,
    "input that a port does not get",
    "A port gets the observation and earlier observations, actions and rewards, nothing else.",
    "Put the value into the observation, or keep it in the model's state.",
)
OLD_STACK_REMAINS = _rule(
    "M208",
    Level.MANUAL,
    "still uses the old stack",
    "This name belongs to the old stack and has no replacement, so the file depends on both.",
    "Rewrite or delete the code that uses it.",
)
IMPORT_GONE = _rule(
    "M209",
    Level.MANUAL,
    "import no longer exists",
    "The installed package has no such name, so the port fails when this line runs.",
    "Rewrite or delete the code that uses it, or move it to a file that the model does not import.",
)
CUSTOM_MODEL_CONFIG = _rule(
    "M210",
    Level.MANUAL,
    "config still uses custom_model",
    "The new stack takes a module from a spec, not from `custom_model`.",
    "Use `config.rl_module(rl_module_spec=RLModuleSpec(module_class=YourModel, "
    "model_config=<the old model dict without custom_model>))`, then `configure(config)`.",
)
OLD_STYLE_ENV = _rule(
    "M211",
    Level.MANUAL,
    "env has gym's old interface",
    "gymnasium passes `seed` and `options` to `reset` and expects other return values.",
    "Write `reset(self, *, seed=None, options=None)` returning `(obs, info)`, and return "
    "`(obs, reward, terminated, truncated, info)` from `step`.",
)
UNDEFINED = _rule(
    "M212",
    Level.MANUAL,
    "undefined name",
    "The model uses a name or a method that nothing defines, and fails when that line runs.",
    "Define or import it, or delete the line.",
)
NEEDS_OUTSIDE = _rule(
    "M213",
    Level.MANUAL,
    "imports a broken file outside the migrated path",
    "That file fails on import, and migrate mends only what is inside PATH.",
    "Run migrate on a folder that holds both files.",
)
OLD_MEMBER_NAME = _rule(
    "M214",
    Level.MANUAL,
    "helper uses a renamed member",
    "A helper is handed the model and reads a member whose name now means something else.",
    "Use the new name.",
)

IS_TRAINING = _rule(
    "M301",
    Level.NOTE,
    "is_training is always False",
    "That is what Ray 2's old stack gave `forward`, even in updates. Ray 1 gave True there.",
    "Read `self.training` to tell updates from rollouts.",
)
CLASS_LEVEL_LAYER = _rule(
    "M302",
    Level.NOTE,
    "layer in a class attribute",
    "As before, all instances in a process share its weights, those of different policies too.",
    "Build or deep-copy it in the constructor if each policy should have its own.",
)
NEEDS_CONFIGURE = _rule(
    "M303",
    Level.NOTE,
    "reads earlier steps",
    "The new stack does not supply previous actions, rewards or frames by itself.",
    "Call `rlmodule_rnn.configure(config)`; the port raises an error without it.",
)
METRICS = _rule(
    "M304",
    Level.NOTE,
    "metrics() is never called",
    "The new stack does not ask a module for metrics. Training is not affected.",
    "Log them with `self.metrics.log_value` in a Learner or a callback.",
)
RENAMED = _rule(
    "M305",
    Level.NOTE,
    "attribute renamed",
    "An RLModule has a member of the same name, so the model's own got the prefix `legacy_`. "
    "`state_dict` keys are unchanged.",
    "Use the new name in code outside the class.",
)

UNPARSABLE = _rule(
    "M401",
    Level.MANUAL,
    "file cannot be read as Python",
    "The file is unchanged, and any model in it is not ported.",
    "Mend the file, run migrate with a Python that can parse it, or leave it out with `--exclude`.",
)
OVER_LIMIT = _rule(
    "M402",
    Level.MANUAL,
    "file is too large or too deeply nested",
    "The limits are 2 MB for a file, and 150 levels of nesting for a file that must be rewritten.",
    "Move the models to a file of their own, or leave this one out with `--exclude`.",
)
LINK_OUT = _rule(
    "M403",
    Level.NOTE,
    "link out of the tree",
    "migrate does not follow links that lead out of PATH.",
    "Run migrate on the link's target if it holds models.",
)

CANNOT_RUN = _rule(
    "D101",
    Level.MANUAL,
    "cannot be built or cannot act",
    "The constructor or the first step raises an error, so nothing else could be checked.",
    "Mend the line named, or give the env and model config that the class was written for.",
)
REMOVED_KEYWORD = _rule(
    "D102",
    Level.MANUAL,
    "removed keyword",
    "Ray 2's `add_time_dimension` raises a TypeError on `max_seq_len=`.",
    "Pass `seq_lens=seq_lens`, or run `migrate`, whose version takes both.",
)
NO_STATE = _rule(
    "D103",
    Level.MANUAL,
    "state is not carried",
    "The model has memory, but RLlib is not given a state to carry from step to step.",
    "Return the first state from `get_initial_state`, and the next one from every forward pass.",
)
STATE_SHAPE = _rule(
    "D104",
    Level.MANUAL,
    "state changes shape",
    "RLlib splits the state along its first axis, so with several envs each gets the wrong part.",
    "Return the state in the shape it came in, batch axis first: transpose torch's output.",
)
STEP_ONLY = _rule(
    "D105",
    Level.MANUAL,
    "step-only cell fed sequences",
    "Training passes B * T observations and only B states, and the model treats them as one step.",
    "Loop over time, or use `nn.LSTM` or `nn.GRU`. `migrate` runs such a model step by step.",
)
TIME_MAJOR = _rule(
    "D106",
    Level.MANUAL,
    "time-major outputs",
    "The outputs are ordered [T, B] and the loss reads them as [B, T], so most steps are trained "
    "against another step's action. One env shows nothing of it.",
    "Stack steps on axis 1, use `batch_first=True`, or transpose before flattening.",
)
TRAINING_DIFFERS = _rule(
    "D107",
    Level.MANUAL,
    "training pass differs from the rollout",
    "The loss is taken on outputs that the policy never gave.",
    "Make one pass over a sequence equal to a loop over its steps, from the given state.",
)
ROWS_LEAK = _rule(
    "D108",
    Level.MANUAL,
    "rows leak into each other",
    "One episode's outputs depend on the other episodes in the batch.",
    "Look for a reduction, normalisation or recurrence over axis 0, and for `state[0][0]`.",
)
FUTURE_LEAKS = _rule(
    "D109",
    Level.MANUAL,
    "later steps leak into earlier ones",
    "In training the model sees observations that it cannot have when it acts.",
    "Give attention a causal mask, drop `bidirectional`, and do not reduce over time.",
)
SATURATED = _rule(
    "D110",
    Level.MANUAL,
    "saturated core",
    "The gates are stuck at 0 or 1 and pass no gradient; an LSTM's cell state then counts steps.",
    "Centre and scale the observations, and put a LayerNorm or tanh before the core.",
)
CONSTANT_ACTION = _rule(
    "D111",
    Level.MANUAL,
    "constant greedy action",
    "The policy gives one answer whatever it observes. Sampled actions can hide that.",
    "Look for saturated or dead layers, inputs on a large scale, or an input that is never read.",
)
MASK_LEAKS = _rule(
    "D112",
    Level.MANUAL,
    "mask leaks",
    "Illegal actions keep some probability. Multiplying logits by a mask gives them logit 0.",
    "Use `logits.masked_fill(mask == 0, -1e9)`.",
)
MASK_NAN = _rule(
    "D113",
    Level.MANUAL,
    "mask gives NaN gradients",
    "Padded and final steps have all-zero masks. RLlib turns NaN gradients into zeros, so the "
    "policy stops learning without an error.",
    "Use `logits.masked_fill(mask == 0, -1e9)`, and never -inf or a division by the mask's sum.",
)
NO_GRADIENT = _rule(
    "D114",
    Level.MANUAL,
    "parameters get no gradient",
    "Neither the policy nor the value depends on them, so they never learn.",
    "Use the layer, delete it, or freeze it with `requires_grad_(False)`.",
)
MOVING_KL = _rule(
    "D115",
    Level.MANUAL,
    "KL moves at learning rate 0",
    "Dropout, noise or batch statistics make training see another policy than the one that acted, "
    "which PPO clips and penalises as if it had learned.",
    "Remove dropout and noise from the policy, and use LayerNorm in place of BatchNorm.",
)
NEEDS_STATE = _rule(
    "D201",
    Level.NOTE,
    "missing state at inference",
    "`compute_single_action(obs)` passes no state and no `seq_lens` unless you give the state.",
    "Start from `get_initial_state()` and pass each step's state on to the next.",
)
UNROLLED = _rule(
    "D202",
    Level.NOTE,
    "port runs step by step",
    "Its `forward` is wrong on whole sequences, so the port loops. That is correct, and slower.",
    "Run `migrate doctor` on the original for the cause, and mend `forward`.",
)
