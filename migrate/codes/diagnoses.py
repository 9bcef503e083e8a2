"""What `migrate doctor` finds."""

from migrate.codes.rules import manual, note

CANNOT_RUN = manual(
    "D101",
    "cannot be built or cannot act",
    "The constructor or the first step raises an error, so nothing else could be checked.",
    "Mend the line named, or give the env and model config that the class was written for.",
    example="""
      def __init__(self, obs_space, action_space, num_outputs, model_config, name):
          ...
    -     self.scale = model_config["scale"]
    +     self.scale = model_config["custom_model_config"].get("scale", 1.0)
    """,
)
REMOVED_KEYWORD = manual(
    "D102",
    "removed keyword",
    "Ray 2's `add_time_dimension` raises a TypeError on `max_seq_len=`.",
    "Pass `seq_lens=seq_lens`, or run `migrate`, whose version takes both.",
    example="""
      def forward(self, input_dict, state, seq_lens):
          rows = input_dict["obs_flat"]
    -     x = add_time_dimension(rows, max_seq_len=seq_lens.max(), framework="torch")
    +     x = add_time_dimension(rows, seq_lens=seq_lens, framework="torch")
          logits, state = self.forward_rnn(x, state, seq_lens)
          return logits.flatten(0, 1), state
    """,
)
NO_STATE = manual(
    "D103",
    "state is not carried",
    "The model has memory, but RLlib is not given a state to carry from step to step.",
    "Return the first state from `get_initial_state`, and the next one from every forward pass.",
    example="""
      def get_initial_state(self):
    -     return []
    -
    - def forward(self, input_dict, state, seq_lens):
    -     self.features, _ = self.gru(input_dict["obs_flat"][:, None])
    -     return self.pi(self.features[:, 0]), []
    +     return [torch.zeros(self.gru.hidden_size)]
    +
    + def forward_rnn(self, inputs, state, seq_lens):
    +     self.features, h = self.gru(inputs, state[0][None])
    +     return self.pi(self.features), [h[0]]
    """,
)
STATE_SHAPE = manual(
    "D104",
    "state changes shape",
    "RLlib splits the state along its first axis, so with several envs each gets the wrong part.",
    "Return the state in the shape it came in, batch axis first: transpose torch's output.",
    example="""
      def get_initial_state(self):
          return [torch.zeros(1, 16)]

      def forward_rnn(self, inputs, state, seq_lens):
          self.features, h = self.gru(inputs, state[0].transpose(0, 1))
    -     return self.pi(self.features), [h]
    +     return self.pi(self.features), [h.transpose(0, 1)]
    """,
)
STEP_ONLY = manual(
    "D105",
    "step-only cell fed sequences",
    "Training passes B * T observations and only B states, and the model treats them as one step.",
    "Loop over time, or use `nn.LSTM` or `nn.GRU`. `migrate` runs such a model step by step.",
    example="""
    - def forward(self, input_dict, state, seq_lens):
    -     self.features = self.cell(input_dict["obs_flat"], state[0])
    -     return self.pi(self.features), [self.features]
    + def forward_rnn(self, inputs, state, seq_lens):
    +     h, steps = state[0], []
    +     for x in inputs.unbind(1):
    +         h = self.cell(x, h)
    +         steps.append(h)
    +     self.features = torch.stack(steps, dim=1)
    +     return self.pi(self.features), [h]
    """,
)
TIME_MAJOR = manual(
    "D106",
    "time-major outputs",
    "The outputs are ordered [T, B] and the loss reads them as [B, T], so most steps are trained "
    "against another step's action. One env shows nothing of it.",
    "Stack steps on axis 1, use `batch_first=True`, or transpose before flattening.",
    example="""
      def forward_rnn(self, inputs, state, seq_lens):
          h, steps = state[0], []
          for x in inputs.unbind(1):
              h = self.cell(x, h)
              steps.append(h)
    -     self.features = torch.stack(steps)
    +     self.features = torch.stack(steps, dim=1)
          return self.pi(self.features), [h]
    """,
)
TRAINING_DIFFERS = manual(
    "D107",
    "training pass differs from the rollout",
    "The loss is taken on outputs that the policy never gave.",
    "Make one pass over a sequence equal to a loop over its steps, from the given state.",
    example="""
      def forward_rnn(self, inputs, state, seq_lens):
    -     first = state[0][None] if inputs.shape[1] == 1 else None
    -     self.features, h = self.gru(inputs, first)
    +     self.features, h = self.gru(inputs, state[0][None])
          return self.pi(self.features), [h[0]]
    """,
)
ROWS_LEAK = manual(
    "D108",
    "rows leak into each other",
    "One episode's outputs depend on the other episodes in the batch.",
    "Look for a reduction, normalisation or recurrence over axis 0, and for `state[0][0]`.",
    example="""
      def forward_rnn(self, inputs, state, seq_lens):
    -     inputs = inputs - inputs.mean(dim=0) / 2
    +     inputs = inputs - inputs.mean(dim=-1, keepdim=True) / 2
          self.features, h = self.gru(inputs, state[0][None])
          return self.pi(self.features), [h[0]]
    """,
)
FUTURE_LEAKS = manual(
    "D109",
    "later steps leak into earlier ones",
    "In training the model sees observations that it cannot have when it acts.",
    "Give attention a causal mask, drop `bidirectional`, and do not reduce over time.",
    example="""
      def forward_rnn(self, inputs, state, seq_lens):
          self.features, h = self.gru(inputs, state[0][None])
    -     summary = self.features.mean(1, keepdim=True)
    -     return self.pi(self.features + summary), [h[0]]
    +     return self.pi(self.features), [h[0]]  # The state is the summary so far.
    """,
)
SATURATED = manual(
    "D110",
    "saturated core",
    "The gates are stuck at 0 or 1 and pass no gradient; an LSTM's cell state then counts steps.",
    "Centre and scale the observations, and put a LayerNorm or tanh before the core.",
    example="""
      def forward_rnn(self, inputs, state, seq_lens):
          # The observations lie between 0 and 255.
    -     self.features, h = self.gru(inputs, state[0][None])
    +     self.features, h = self.gru(inputs / 128 - 1, state[0][None])
          return self.pi(self.features), [h[0]]
    """,
)
CONSTANT_ACTION = manual(
    "D111",
    "constant greedy action",
    "The policy gives one answer whatever it observes. Sampled actions can hide that.",
    "Look for saturated or dead layers, inputs on a large scale, or an input that is never read.",
    example="""
      def forward(self, input_dict, state, seq_lens):
    -     self.features = self.body(input_dict["obs"].long().float())  # Always 0.
    +     self.features = self.body(input_dict["obs"].float())
          return self.pi(self.features), state
    """,
)
MASK_LEAKS = manual(
    "D112",
    "mask leaks",
    "Illegal actions keep some probability. Multiplying logits by a mask gives them logit 0.",
    "Use `logits.masked_fill(mask == 0, -1e9)`.",
    example="""
      def forward(self, input_dict, state, seq_lens):
          self.features = self.body(input_dict["obs_flat"])
          logits, mask = self.pi(self.features), input_dict["obs"]["action_mask"]
    -     return logits * mask, state
    +     return logits.masked_fill(mask == 0, -1e9), state
    """,
)
MASK_NAN = manual(
    "D113",
    "mask gives NaN gradients",
    "Padded and final steps have all-zero masks. RLlib turns NaN gradients into zeros, so the "
    "policy stops learning without an error.",
    "Use `logits.masked_fill(mask == 0, -1e9)`, and never -inf or a division by the mask's sum.",
    example="""
      def forward(self, input_dict, state, seq_lens):
          self.features = self.body(input_dict["obs_flat"])
          logits, mask = self.pi(self.features), input_dict["obs"]["action_mask"]
    -     return logits + torch.log(mask), state
    +     return logits.masked_fill(mask == 0, -1e9), state
    """,
)
NO_GRADIENT = manual(
    "D114",
    "parameters get no gradient",
    "Neither the policy nor the value depends on them, so they never learn.",
    "Use the layer, delete it, or freeze it with `requires_grad_(False)`.",
    example="""
      def forward(self, input_dict, state, seq_lens):
    -     self.features = self.body(input_dict["obs"]).detach()
    +     self.features = self.body(input_dict["obs"])
          return self.pi(self.features), state
    """,
)
MOVING_KL = manual(
    "D115",
    "KL moves at learning rate 0",
    "Dropout, noise or batch statistics make training see another policy than the one that acted, "
    "which PPO clips and penalises as if it had learned.",
    "Remove dropout and noise from the policy, and use LayerNorm in place of BatchNorm.",
    example="""
      def __init__(self, obs_space, action_space, num_outputs, model_config, name):
          ...
    -     self.body = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.2))
    +     self.body = nn.Sequential(nn.Linear(4, 16), nn.LayerNorm(16))
    """,
)
NEEDS_STATE = note(
    "D201",
    "missing state at inference",
    "`compute_single_action(obs)` passes no state and no `seq_lens` unless you give the state.",
    "Start from `get_initial_state()` and pass each step's state on to the next.",
    example="""
    - action = algo.compute_single_action(obs)
    + state = algo.get_policy().get_initial_state()  # At the start of each episode.
    + action, state, _ = algo.compute_single_action(obs, state)
    """,
)
UNROLLED = note(
    "D202",
    "port runs step by step",
    "Its `forward` is wrong on whole sequences, so the port loops. That is correct, and slower.",
    "Run `migrate doctor` on the original for the cause, and mend `forward`.",
    example="""
      def forward_rnn(self, inputs, state, seq_lens):
          h, steps = state[0], []
          for x in inputs.unbind(1):
              h = self.cell(x, h)
              steps.append(h)
    -     self.features = torch.stack(steps)
    +     self.features = torch.stack(steps, dim=1)
          return self.pi(self.features), [h]
    """,
)
SHORT_SEQUENCES = note(
    "D203",
    "episodes are much longer than `max_seq_len`",
    "Gradients flow back only `max_seq_len` steps, so the model hardly learns to remember anything "
    "for longer. That is harmless if the task needs only recent steps.",
    "Raise `max_seq_len` to the span that must be remembered. In `recurrent_spec`, None means "
    "whole episodes.",
    example="""
    - spec = recurrent_spec(core="lru")
    + spec = recurrent_spec(core="lru", max_seq_len=None)
    """,
)
