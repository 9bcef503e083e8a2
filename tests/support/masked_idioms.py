"""Composes masked, nested and many-parented legacy classes from the idioms of real code."""

from gymnasium import spaces
from hypothesis import strategies as st

from tests.support.idioms import FIVE, HEADER, Composed, method

SPACE = spaces.Dict(action_mask=spaces.Box(1, 2, (3,), "int8"), seen=spaces.Box(-1, 1, (4,)))
ROOT = f"nn.Module.__init__(self)\nsuper().__init__({FIVE})"
FORWARD = "def forward(self, input_dict, state, seq_lens):"
LAYERS = (
    "self.fc, self.core = nn.Linear(4, 5), nn.LSTM(5, 5, batch_first=True)\n"
    "self.pi = nn.Linear(5, num_outputs)\nself.vf = nn.Linear(5, 1)\nself._features = None"
)
STATE = method("def get_initial_state(self):", "return [torch.zeros(5), torch.zeros(5)]")
VALUES = method("def value_function(self):", "return torch.reshape(self.vf(self._features), [-1])")

# Each leaves `flat` and `mask`.
READS = [
    'mask = input_dict["obs"]["action_mask"]\nflat = input_dict["obs"]["seen"].float()',
    'obs = input_dict["obs"]\nflat, mask = obs["seen"], obs["action_mask"]',
    'rows = input_dict["obs_flat"]\nmask = rows[:, :3]\nflat = rows[:, 3:]',
    'mask = input_dict["obs"]["action_mask"]\n'
    'flat = torch.cat([input_dict["obs"]["seen"][:, :1], mask], dim=1)',
    'mask = input_dict["obs"]["action_mask"]\nflat = input_dict["obs"]["seen"]\n'
    "flat = flat / flat.shape[1] - flat.mean(1, keepdim=True)",
]
# Each goes from `flat` to `out` and `new`, through `forward_rnn`.
CALLS = [
    'inputs = add_time_dimension(flat, seq_lens=seq_lens, framework="torch")\n'
    "out, new = self.forward_rnn(inputs, state, seq_lens)\n"
    "out = torch.reshape(out, [-1, self.num_outputs])",
    "if isinstance(seq_lens, np.ndarray):\n    seq_lens = torch.Tensor(seq_lens).int()\n"
    'self.time_major = self.model_config.get("_time_major", False)\n'
    "x = add_time_dimension(\n    flat,\n    seq_lens=seq_lens,  # of each row\n"
    '    framework="torch",\n    time_major=self.time_major,\n)\n'
    "h, state = self.forward_rnn(x, state, seq_lens)\nout = h.view(-1, 3)\nnew = state",
    "steps = flat.shape[0] // len(seq_lens)\n"
    "out, new = self.forward_rnn(flat.reshape(-1, steps, 4), state=state, seq_lens=seq_lens)\n"
    "out = out.reshape(-1, 3)",
    'input_dict["obs_flat"] = flat\nout, new = super().forward(input_dict, state, seq_lens)',
    'out, new = RecurrentNetwork.forward(self, {"obs_flat": flat * 2}, state, seq_lens)',
    'own = input_dict.copy()\nown["obs_flat"] = flat\n'
    "out, new = super(Model, self).forward(own, state, seq_lens)",
]
STEP = "self._features, [h, c] = self.core(x, [state[0].unsqueeze(0), state[1].unsqueeze(0)])\n"
CORES = [
    f"x = nn.functional.relu(self.fc(inputs))\n{STEP}"
    "return self.pi(self._features), [torch.squeeze(h, 0), torch.squeeze(c, 0)]",
    # Its variables have the names of its caller's.
    f'"""Steps the core."""\nmask = inputs > 0\ninputs = inputs * mask\nx = self.fc(inputs)\n{STEP}'
    "out = self.pi(self._features)\nstate = [h[0], c[0]]\nreturn out, state",
    f"x = self.fc(inputs)\n{STEP}if self.training is None:\n    return x[..., :3], state\n"
    "return self.pi(self._features), [h[0], c[0]]",
]
MASKINGS = [
    "return out + torch.clamp(torch.log(mask), min=-1e30), new",
    "if self.name:\n    out = out.masked_fill(mask == 1, -5.0)\nreturn out, new",
    "out[mask == 1] = -5.0\nreturn out, new",
    "return torch.where(mask > 1, out, torch.full_like(out, -5)), new",
    "out = out - out.max(1, keepdim=True).values\nreturn out * mask, new",
]
EXTRAS = [
    "",
    method("def peek(self):", "return self._features"),
    method(
        "def again(self, batch, state):", "return self(batch, state, None), self.value_function()"
    ),
]


def _one_of(draw):
    return lambda choices: choices[draw(st.integers(0, len(choices) - 1))]


def _class(header, constructor, *methods):
    start = method(f"def __init__(self, {FIVE}):", constructor) if constructor else ""
    return f"\n\nclass {header}:\n" + "\n".join(filter(None, (start, *methods)))


def masked_lstm(read, call, core, masking, extra=""):
    source = _class(
        "Model(RecurrentNetwork, nn.Module)",
        f"{ROOT}\n{LAYERS}",
        STATE,
        method(f"@override(ModelV2)\n{FORWARD}", read, call, masking),
        method(
            "@override(RecurrentNetwork)\ndef forward_rnn(self, inputs, state, seq_lens):", core
        ),
        VALUES,
        extra,
    )
    is_simple = not extra and core is not CORES[2]
    return Composed(HEADER + source, SPACE, {}, is_simple, is_direct=True)


@st.composite
def masked_lstms(draw):
    return masked_lstm(*map(_one_of(draw), (READS, CALLS, CORES, MASKINGS, EXTRAS)))


RECURRENT = _class(
    "Inner(RecurrentNetwork, nn.Module)",
    f"{ROOT}\n{LAYERS}",
    STATE,
    method("def forward_rnn(self, inputs, state, seq_lens):", CORES[0]),
    VALUES,
)
PLAIN = _class(
    "Inner(TorchModelV2, nn.Module)",
    f"{ROOT}\nself.pi, self.vf = nn.Linear(4, num_outputs), nn.Linear(4, 1)",
    method(
        FORWARD,
        'self._features = input_dict["obs_flat"] + input_dict["prev_rewards"][:, None]',
        "return self.pi(self._features), state",
    ),
    VALUES,
)
SEEN = "obs_space.original_space['seen'], action_space, num_outputs, model_config, name"
INNERS = [
    (RECURRENT, f"Inner({SEEN})"),
    (PLAIN, f"Inner({SEEN})"),
    (RECURRENT + "\n\nMODELS = [Inner]\n", f"Inner({SEEN})"),
    (PLAIN + "\n\nMODELS = [Inner]\n", f"MODELS[0]({SEEN})"),
    ("", f"FullyConnectedNetwork({SEEN})"),
]
SWAP = 'input_dict["obs"] = input_dict["obs_flat"] = input_dict["obs"]["seen"]\n'
HANDINGS = [
    SWAP + "out, new = {call}(input_dict, state, seq_lens)",
    'seen = input_dict["obs"]["seen"]\n'
    'out, new = {call}({{**input_dict, "obs": seen, "obs_flat": seen}}, state, seq_lens)',
    'own = dict(input_dict)\nown["obs_flat"] = input_dict["obs"]["seen"]\n'
    'own["obs"] = input_dict["obs"]["seen"]\nout, new = {call}(own, state, seq_lens)',
]
MASK = 'mask = input_dict["obs"]["action_mask"]'


@st.composite
def wrappers(draw):
    one_of = _one_of(draw)
    (inner, build), handing, masking = map(one_of, (INNERS, HANDINGS, MASKINGS[:2]))
    if inner and one_of([False, True]):
        source = _class(
            "Model(Inner)",
            f"super().__init__({SEEN})\nself.obs_space = obs_space",
            method(FORWARD, MASK, handing.format(call="super().forward"), masking),
            one_of(
                ["", method("def value_function(self):", "return 2 * super().value_function()")]
            ),
        )
    else:
        source = _class(
            "Model(TorchModelV2, nn.Module)",
            f"{ROOT}\nself.inner = {build}",
            method("def get_initial_state(self):", "return self.inner.get_initial_state()"),
            method(FORWARD, MASK, handing.format(call="self.inner"), masking),
            method("def value_function(self):", "return self.inner.value_function()"),
        )
    return Composed(HEADER + inner + source, SPACE, {}, is_simple=False, is_direct=True)


BASE = _class(
    "Base(TorchModelV2, nn.Module)",
    f"{ROOT}\nself.pi, self.vf = nn.Linear(7, num_outputs), nn.Linear(7, 1)",
    method(
        FORWARD,
        'self._features = self.scaled(input_dict["obs_flat"])\nreturn self.pi(self._features), []',
    ),
    VALUES,
)
SCALED = method("def scaled(self, x):", "return self.scale(x)")
MIXIN = (
    "\n\nclass Scaling:\n"
    + method("def __init__(self, n=7):", "self.scale = nn.Linear(n, n)")
    + SCALED
)
SIBLING = _class(
    "Scaling(TorchModelV2, nn.Module)", f"{ROOT}\nself.scale = nn.Linear(7, 7)", SCALED
)
TWO_PARENTS = {
    "a mixin after the model": MIXIN
    + _class("Model(Base, Scaling)", f"super().__init__({FIVE})\nScaling.__init__(self, 7)"),
    "a mixin before the model": MIXIN
    + _class("Model(Scaling, Base)", f"Base.__init__(self, {FIVE})\nsuper().__init__()"),
    "two models in a diamond": SIBLING + _class("Model(Base, Scaling)", f"super().__init__({FIVE})"),
    "a second model that only adds layers": SIBLING.replace("nn.Module.__init__(self)", "pass")
    + _class("Model(Base, Scaling)", f"Base.__init__(self, {FIVE})\nScaling.__init__(self, {FIVE})"),
}  # fmt: skip
TWO_PARENTS = {
    name: Composed(HEADER + BASE + source, SPACE, {}, is_simple=False, is_direct=True)
    for name, source in TWO_PARENTS.items()
}
