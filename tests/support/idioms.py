"""Composes legacy classes from the idioms that are common in real code."""

import textwrap
from dataclasses import dataclass

from gymnasium import spaces
from hypothesis import strategies as st

HEADER = """\
from typing import Dict, List, Tuple

import numpy as np
import torch
from ray.rllib.models.modelv2 import ModelV2
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.policy.rnn_sequencing import add_time_dimension
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.annotations import override
from ray.rllib.utils.typing import TensorType
from torch import nn
"""
FIVE = "obs_space, action_space, num_outputs, model_config, name"
BOX = spaces.Box(-1, 1, (4,))
MASKED = spaces.Dict(
    action_mask=spaces.Box(1, 2, (3,), "int8"), kind=spaces.Discrete(2), x=spaces.Box(-1, 1, (2,))
)
IMAGE = spaces.Box(0, 255, (2, 2, 1), "uint8")

# Each leaves `x` with four numbers for each row.
READS = [
    (BOX, 'x = input_dict["obs_flat"].float()'),
    (BOX, "x = input_dict[SampleBatch.OBS]"),
    (
        BOX,
        'input_dict["obs"] = input_dict["obs"] * 2\nx = input_dict["obs"] + input_dict["obs_flat"]',
    ),
    (BOX, 'obs = input_dict["obs"]\nobs *= 2  # in place\nx = input_dict["obs_flat"]'),
    (BOX, 'x = input_dict["obs"] + input_dict["prev_rewards"][:, None]'),
    (BOX, 'batch = input_dict["obs"].shape[0]\nx = input_dict.get("obs").view(batch, 4)'),
    (spaces.Discrete(4), 'x = input_dict["obs"]'),
    (IMAGE, 'x = input_dict["obs"].float() / 255\nx = x.permute(0, 3, 1, 2).reshape(-1, 4)'),
    (IMAGE, 'x = input_dict["obs_flat"].float() / 255'),
    (MASKED, 'x = torch.cat([input_dict["obs"]["kind"], input_dict["obs"]["x"]], dim=1)'),
    (MASKED, 'obs = input_dict["obs"]["x"]\nx = torch.cat([obs, input_dict["obs"]["kind"]], 1)'),
]

# Each knows `width` afterwards; some know the old arguments under other names.
CONSTRUCTORS = [
    f"(self, {FIVE}):\nTorchModelV2.__init__(self, {FIVE})\nnn.Module.__init__(self)\nwidth = 5\n"
    "self.label = f'{name}!'\nfor name in 'ab':\n    self.label += name",
    f"(self, {FIVE}, width=5):\nnn.Module.__init__(self)\nsuper().__init__({FIVE})",
    f"(self, {FIVE}, width: int = 5, **kwargs):\nsuper(Net, self).__init__({FIVE})\nnn.Module.__init__(self)",
    f"(self, {FIVE}, *, width=5, **kwargs):\nsuper().__init__({FIVE}, **kwargs)\nnn.Module.__init__(self)",
    f"(self, {FIVE}, **kw):\nsuper().__init__({FIVE})\nnn.Module.__init__(self)\nwidth = kw.get('width', 5)",
    "(self, *args, **kwargs):\nsuper().__init__(*args)\nnn.Module.__init__(self)\n"
    "num_outputs = self.num_outputs\nwidth = self.model_config['custom_model_config'].get('width', 5)",
    "(self, space, actions, n, config, label, **_):\n# both bases\nnn.Module.__init__(self)\n"
    "super().__init__(space, actions, n, config, label)  # the model\n"
    "self.num_outputs = num_outputs = n\nwidth = config['fcnet_hiddens'][0]",
    f"(self, {FIVE}):\nsuper().__init__(obs_space, action_space, None, model_config, name)\n"
    "nn.Module.__init__(self)\nwidth = 5 if self.num_outputs is None else 2\nself.num_outputs = num_outputs",
]

TWO_ZEROS = "h = [torch.zeros(self.width), torch.zeros(self.width)]\nreturn h"
ONE_ZERO = "return [np.zeros(self.width)]"
LSTM = "nn.LSTM(4, width, batch_first=True)"
GRU = "nn.GRU(4, width, batch_first=True)"
LSTM_STEP = "y, [h, c] = self.core(x, [state[0].unsqueeze(0), state[1].unsqueeze(0)])"
GRU_STEP = "y, h = self.core(x, state[0][None])"
# (layer, initial state, code from `x` to `y`, new state)
CORES = [
    ("nn.Linear(4, width)", None, "y = self.core(x).tanh()", "state"),
    ("nn.Linear(4, width)", "return []", "y = self.core(x).tanh()", "[]"),
    (LSTM, TWO_ZEROS, f"x = add_time_dimension(x, seq_lens=seq_lens, framework='torch')\n{LSTM_STEP}", "[h[0], c[0]]"),
    (GRU, ONE_ZERO, f"x = x.reshape(len(seq_lens), -1, 4)\n{GRU_STEP}", "[h.squeeze(0)]"),
    (GRU, ONE_ZERO, "assert x.ndim, f\"{state[0].shape} {input_dict['obs']}\"\ny, h = self.core(add_time_dimension(x, seq_lens=seq_lens, framework='torch'), state[-1][None])", "[h[0]]"),
    ("nn.LSTMCell(4, width)", TWO_ZEROS, "out = self.core(x, state)\ny = out[0]", "list(out)"),
    ("nn.LSTMCell(4, width)", TWO_ZEROS, "h, c = state\nh, c = self.core(x, (h, c))\ny = h", "[h, c]"),
    ("nn.GRUCell(4, width)", "return [torch.ones(self.width) for _ in 'a']", "state = [self.core(x, s) for s in state]\ny = state[0]", "state"),
    ("nn.GRUCell(4, width)", ONE_ZERO, "state[0] = y = self.core(x, state[0])", "state"),
    ("nn.Linear(4, width)", ONE_ZERO, "assert seq_lens is not None\ny = self.core(x)", "state"),
]  # fmt: skip

# (constructor, forward, value_function)
CRITICS = [
    ("# what forward saw\nself._features = None", "self._features = y",
     'assert self._features is not None, "call forward first"\nreturn torch.reshape(self.vf(self._features), [-1])'),
    ("", "value = self.vf(y)\nself._value = value.reshape(-1)  # one for each row", "return self._value"),
    ("self.a = self._a = None", "a = y + 1\nself.a, self._a = a, y * 2", "return (self.vf(self.a) - self.vf(self._a)).view(-1)"),
    ("self._y = None", "if self.width > 5:\n    self._y = y\nelse:\n    self._y = -y",
     "if self._y is None:\n    return torch.zeros(1)\nself._out = self.vf(self._y)\nreturn self._out.flatten()"),
    ("self.seen = {}", "self.seen['y'] = y", "return self.vf(self.seen['y']).reshape(-1)"),
    ("self.critic = FullyConnectedNetwork(np.zeros(width), None, 2, {'fcnet_hiddens': [3]}, 'critic')",
     "extra, _ = self.critic({'obs': y.reshape(-1, self.width)})", "return self.critic.value_function()"),
]  # fmt: skip

RETURNS = [
    "return self.pi(y).reshape(-1, self.num_outputs), {state}",
    "logits = self.pi(y)\nlogits = torch.reshape(logits, [-1, 3])\n# done\nreturn logits, {state}",
    "logits = self.pi(y).view(-1, 3)\nif self.width > 5:\n    return (logits * 2, {state})\nreturn logits, {state}",
]
ANNOTATED = (
    "self, input_dict: Dict[str, TensorType], state: List[TensorType], seq_lens: TensorType"
    ") -> Tuple[TensorType, List[TensorType]"
)


@dataclass
class Composed:
    source: str
    space: spaces.Space
    options: dict
    #: Whether every idiom in it is one that the direct form can express.
    is_simple: bool
    #: Whether it gets the direct form all the same, with some of its old names.
    is_direct: bool = False

    def __repr__(self):
        return f"{self.space} {self.options}\n{self.source}"


def method(header, *parts):
    body = "\n".join(filter(None, parts))
    return textwrap.indent(f"{header}\n{textwrap.indent(body, '    ')}\n", "    ")


@st.composite
def legacy_classes(draw):
    def one_of(choices):
        return choices[draw(st.integers(0, len(choices) - 1))]

    space, read = one_of(READS)
    header, _, start = one_of(CONSTRUCTORS).partition("\n")
    layer, initial, step, new_state = one_of(CORES)
    placeholder, cache, value = one_of(CRITICS)
    ending = one_of(RETURNS).format(state=new_state)
    if space is MASKED:
        step += '\ny = y * input_dict["obs"]["action_mask"][:, :1].reshape(*y.shape[:-1], 1)'
    shape = one_of(["forward", "forward", "inherited", "both"]) if "batch_first" in layer else ""
    override = one_of(["", "@override(ModelV2)\n"])
    signature = one_of(["self, input_dict, state, seq_lens)", ANNOTATED + "]"])

    if shape == "inherited":
        space, step = one_of([BOX, IMAGE]), LSTM_STEP if layer is LSTM else GRU_STEP
        forward = method(
            "def forward_rnn(self, inputs, state, seq_lens):",
            '"""Steps the core."""\nx = inputs / 2', step, cache, f"return self.pi(y), {new_state}",
        )  # fmt: skip
    elif shape == "both":
        call = "out, new = self.forward_rnn(input_dict, state, seq_lens)\nreturn out, new"
        forward = method(f"{override}def forward({signature}:", read, "self._x = x", call)
        header_rnn = "# the core\ndef forward_rnn(self, input_dict, state, seq_lens):"
        forward += "\n" + method(header_rnn, "x = self._x", step, cache, ending)
    else:
        forward = method(f"{override}def forward({signature}:", read, step, cache, ending)

    layers = f"self.width = width\nself.core = {layer}\n"
    layers += "self.pi, self.vf = nn.Linear(width, num_outputs), nn.Linear(width, 1)"
    methods = [
        method(f"def __init__{header}", start, layers, placeholder),
        *([method(f"{override}def get_initial_state(self):", initial)] if initial else []),
        forward,
        method(f"{override}def value_function(self){one_of(['', ' -> TensorType'])}:", value),
    ]
    base = "RecurrentNetwork" if shape in ("inherited", "both") else "TorchModelV2"
    source = f"{HEADER}\n\nclass Net({base}, nn.Module):\n" + "\n".join(methods)
    source += one_of(
        [
            "\n\nModel = Net\n",
            f"\n\nclass Model(Net):\n    def __init__(self, {FIVE}, **kwargs):\n"
            f"        super().__init__({FIVE}, **kwargs)\n"
            "        self.pi = nn.Sequential(self.pi, nn.Linear(num_outputs, num_outputs))\n",
        ]
    )
    options = one_of([{}, {"width": 6}, {"width": 6, "unknown": 1}])
    return Composed(source, space, options, is_simple="seen" not in placeholder)


def trap(forward, value="return self.vf(self._y).reshape(-1)", start="", state=None, space=BOX):
    """A class that a careless pass would get wrong."""
    layers = "self.fc, self.pi, self.vf = nn.Linear(4, 5), nn.Linear(5, 3), nn.Linear(5, 1)"
    methods = [
        method(
            f"def __init__(self, {FIVE}):",
            f"super().__init__({FIVE})\nnn.Module.__init__(self)",
            layers,
            start,
        ),
        method("def forward(self, input_dict, state, seq_lens):", forward),
        method("def value_function(self):", value),
        *([method("def get_initial_state(self):", state)] if state else []),
    ]
    source = f"{HEADER}\n\nclass Model(TorchModelV2, nn.Module):\n" + "\n".join(methods)
    return Composed(source, space, {}, is_simple=False)


PLAIN = 'self._y = self.fc(input_dict["obs"])\nreturn self.pi(self._y), state'
REMEMBERS = 'self._y = self.fc(input_dict["obs"]) + state[0]\n'
FIVE_ZEROS = "return [torch.zeros(5)]"
NETWORK = "self.net = FullyConnectedNetwork(obs_space, None, 3, {'fcnet_hiddens': [2]}, 'net')"
TRAPS = {
    "a branch on None that is real work": trap(
        "self._other = input_dict['obs'] if self.training is None else None\n" + PLAIN,
        "if self._other is None:\n    return self.vf(self._y)[:, 0]\nreturn self._other[:, 0]",
    ),
    "a part replaced before time is unfolded": trap(
        'parts = input_dict["obs"]\nparts["x"] = parts["x"] * 3\n'
        'x = add_time_dimension(input_dict["obs"]["x"], seq_lens=seq_lens, framework="torch")\n'
        "self._y = self.fc(x.repeat(1, 1, 2))\nreturn self.pi(self._y).view(-1, 3), state",
        state=FIVE_ZEROS,
        space=MASKED,
    ),
    "state edited under another name": trap(
        REMEMBERS + "kept = state\nkept[0] = self._y\nreturn self.pi(self._y), state",
        state=FIVE_ZEROS,
    ),
    "state edited and not returned": trap(
        REMEMBERS + "state[0] = self._y\nreturn self.pi(self._y), []", state=FIVE_ZEROS
    ),
    "state that the config switches off": trap(
        PLAIN.replace(", state", ", [self._y]"), state="return [] if self.name else [torch.zeros(5)]"
    ),
    "an attribute called embeddings": trap(
        PLAIN, "self._embeddings = self._y.tanh()\nreturn self.vf(self._embeddings + self._y)[:, 0]"
    ),
    "a hook keeps the features": trap(
        PLAIN.replace("self._y", "y"),
        start="def keep(layer, given, out):\n    self._y = out\nself.fc.register_forward_hook(keep)",
    ),
    "an argument's name is used again": trap(
        PLAIN.replace("self._y)", "self._y) * self.k"),
        start="self.k = num_outputs\nnum_outputs = 7\nself.k += num_outputs",
    ),
    "an argument changes in a loop": trap(
        PLAIN.replace("self._y)", "self._y) * self.k"),
        start="self.k = 0\nfor _ in range(2):\n    self.k += num_outputs\n    num_outputs = 7",
    ),
    "a comprehension borrows an argument's name": trap(
        PLAIN.replace("self._y)", "self._y) * self.k"),
        start="ones = [1 for num_outputs in range(2)]\nself.k = len(ones) + num_outputs",
    ),
    "a reshape that joins rows": trap(
        REMEMBERS + "return self.pi(self._y).view(-1, 1).view(-1, 3), [self._y]", state=FIVE_ZEROS
    ),
    "a network's own forward": trap(
        "return self.net.forward(input_dict, state, seq_lens)",
        "return self.net.value_function()",
        NETWORK,
        space=IMAGE,
    ),
    "a network that the value function runs": trap(
        "self.net({'obs': input_dict['obs'] * 2})\nself._obs = input_dict['obs']\n" + PLAIN,
        "self.net({'obs': self._obs})\nreturn self.net.value_function()",
        NETWORK,
    ),
    "a network's first result": trap(
        "logits = self.net({SampleBatch.OBS: input_dict['obs']})[0]\nreturn logits, state",
        "return self.net.value_function()",
        NETWORK,
    ),
}  # fmt: skip
