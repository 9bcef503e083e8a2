"""What `migrate doctor` finds."""

from migrate.codes.rules import Level, rule

CANNOT_RUN = rule(
    "D101",
    Level.MANUAL,
    "cannot be built or cannot act",
    "The constructor or the first step raises an error, so nothing else could be checked.",
    "Mend the line named, or give the env and model config that the class was written for.",
)
REMOVED_KEYWORD = rule(
    "D102",
    Level.MANUAL,
    "removed keyword",
    "Ray 2's `add_time_dimension` raises a TypeError on `max_seq_len=`.",
    "Pass `seq_lens=seq_lens`, or run `migrate`, whose version takes both.",
)
NO_STATE = rule(
    "D103",
    Level.MANUAL,
    "state is not carried",
    "The model has memory, but RLlib is not given a state to carry from step to step.",
    "Return the first state from `get_initial_state`, and the next one from every forward pass.",
)
STATE_SHAPE = rule(
    "D104",
    Level.MANUAL,
    "state changes shape",
    "RLlib splits the state along its first axis, so with several envs each gets the wrong part.",
    "Return the state in the shape it came in, batch axis first: transpose torch's output.",
)
STEP_ONLY = rule(
    "D105",
    Level.MANUAL,
    "step-only cell fed sequences",
    "Training passes B * T observations and only B states, and the model treats them as one step.",
    "Loop over time, or use `nn.LSTM` or `nn.GRU`. `migrate` runs such a model step by step.",
)
TIME_MAJOR = rule(
    "D106",
    Level.MANUAL,
    "time-major outputs",
    "The outputs are ordered [T, B] and the loss reads them as [B, T], so most steps are trained "
    "against another step's action. One env shows nothing of it.",
    "Stack steps on axis 1, use `batch_first=True`, or transpose before flattening.",
)
TRAINING_DIFFERS = rule(
    "D107",
    Level.MANUAL,
    "training pass differs from the rollout",
    "The loss is taken on outputs that the policy never gave.",
    "Make one pass over a sequence equal to a loop over its steps, from the given state.",
)
ROWS_LEAK = rule(
    "D108",
    Level.MANUAL,
    "rows leak into each other",
    "One episode's outputs depend on the other episodes in the batch.",
    "Look for a reduction, normalisation or recurrence over axis 0, and for `state[0][0]`.",
)
FUTURE_LEAKS = rule(
    "D109",
    Level.MANUAL,
    "later steps leak into earlier ones",
    "In training the model sees observations that it cannot have when it acts.",
    "Give attention a causal mask, drop `bidirectional`, and do not reduce over time.",
)
SATURATED = rule(
    "D110",
    Level.MANUAL,
    "saturated core",
    "The gates are stuck at 0 or 1 and pass no gradient; an LSTM's cell state then counts steps.",
    "Centre and scale the observations, and put a LayerNorm or tanh before the core.",
)
CONSTANT_ACTION = rule(
    "D111",
    Level.MANUAL,
    "constant greedy action",
    "The policy gives one answer whatever it observes. Sampled actions can hide that.",
    "Look for saturated or dead layers, inputs on a large scale, or an input that is never read.",
)
MASK_LEAKS = rule(
    "D112",
    Level.MANUAL,
    "mask leaks",
    "Illegal actions keep some probability. Multiplying logits by a mask gives them logit 0.",
    "Use `logits.masked_fill(mask == 0, -1e9)`.",
)
MASK_NAN = rule(
    "D113",
    Level.MANUAL,
    "mask gives NaN gradients",
    "Padded and final steps have all-zero masks. RLlib turns NaN gradients into zeros, so the "
    "policy stops learning without an error.",
    "Use `logits.masked_fill(mask == 0, -1e9)`, and never -inf or a division by the mask's sum.",
)
NO_GRADIENT = rule(
    "D114",
    Level.MANUAL,
    "parameters get no gradient",
    "Neither the policy nor the value depends on them, so they never learn.",
    "Use the layer, delete it, or freeze it with `requires_grad_(False)`.",
)
MOVING_KL = rule(
    "D115",
    Level.MANUAL,
    "KL moves at learning rate 0",
    "Dropout, noise or batch statistics make training see another policy than the one that acted, "
    "which PPO clips and penalises as if it had learned.",
    "Remove dropout and noise from the policy, and use LayerNorm in place of BatchNorm.",
)
NEEDS_STATE = rule(
    "D201",
    Level.NOTE,
    "missing state at inference",
    "`compute_single_action(obs)` passes no state and no `seq_lens` unless you give the state.",
    "Start from `get_initial_state()` and pass each step's state on to the next.",
)
UNROLLED = rule(
    "D202",
    Level.NOTE,
    "port runs step by step",
    "Its `forward` is wrong on whole sequences, so the port loops. That is correct, and slower.",
    "Run `migrate doctor` on the original for the cause, and mend `forward`.",
)
