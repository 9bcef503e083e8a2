"""Completes the examples in migrate/codes/, which leave out imports and unchanged methods."""

import ast
import re
import textwrap

IMPORTS = {
    "Agent configure resume": "from rlmodule_rnn import {}",
    "Box Discrete": "from gymnasium.spaces import {}",
    "Columns": "from ray.rllib.core.columns import {}",
    "DefaultCallbacks": "from ray.rllib.algorithms.callbacks import {}",
    "DQNConfig": "from ray.rllib.algorithms.dqn import {}",
    "DQNTorchModel": "from ray.rllib.algorithms.dqn.dqn_torch_model import {}",
    "F": "import torch.nn.functional as {}",
    "LSTMWrapper RecurrentNetwork": "from ray.rllib.models.torch.recurrent_net import {}",
    "ModelCatalog": "from ray.rllib.models import {}",
    "MultiAgentEnv": "from ray.rllib.env.multi_agent_env import {}",
    "PPO PPOConfig": "from ray.rllib.algorithms.ppo import {}",
    "PPOTorchLearner": "from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import {}",
    "PPOTorchPolicy": "from ray.rllib.algorithms.ppo.ppo_torch_policy import {}",
    "PortedModule": "from rlmodule_rnn.ported import {}",
    "RLModuleSpec": "from ray.rllib.core.rl_module.rl_module import {}",
    "RLlibCallback": "from ray.rllib.callbacks.callbacks import {}",
    "SACConfig": "from ray.rllib.algorithms.sac import {}",
    "TFModelV2": "from ray.rllib.models.tf.tf_modelv2 import {}",
    "TimeLimit": "from gymnasium.wrappers import {}",
    "TorchCategorical": "from ray.rllib.models.torch.torch_action_dist import {}",
    "TorchModelV2": "from ray.rllib.models.torch.torch_modelv2 import {}",
    "add_time_dimension": "from ray.rllib.policy.rnn_sequencing import {}",
    "gym": "import gymnasium as {}",
    "json launcher os ray sys torch": "import {}",
    "nn": "from torch import {}",
    "np": "import numpy as {}",
    "override": "from ray.rllib.utils.annotations import {}",
    "recurrent_q_spec recurrent_sac_spec recurrent_spec": "from rlmodule_rnn import {}",
    "register_env": "from ray.tune import {}",
    "tune": "from ray import {}",
    "upgrade_config": "from rlmodule_rnn.upgrade import {}",
}

#: What a class of each kind has where its example does not say otherwise.
TEMPLATES = {
    "TorchModelV2": """
def __init__(self, obs_space, action_space, num_outputs, model_config, name):
    nn.Module.__init__(self)
    TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
    self.body = nn.Sequential(nn.Linear(obs_space.shape[0], 16), nn.Tanh())
    self.pi, self.vf = nn.Linear(16, num_outputs), nn.Linear(16, 1)

def forward(self, input_dict, state, seq_lens):
    self.features = self.body(input_dict["obs_flat"])
    return self.pi(self.features), state

def value_function(self):
    return self.vf(self.features).squeeze(1)
""",
    "RecurrentNetwork": """
def __init__(self, obs_space, action_space, num_outputs, model_config, name):
    nn.Module.__init__(self)
    RecurrentNetwork.__init__(self, obs_space, action_space, num_outputs, model_config, name)
    self.gru = nn.GRU(obs_space.shape[0], 16, batch_first=True)
    self.pi, self.vf = nn.Linear(16, num_outputs), nn.Linear(16, 1)

def get_initial_state(self):
    return [torch.zeros(16)]

def forward_rnn(self, inputs, state, seq_lens):
    self.features, h = self.gru(inputs, state[0][None])
    return self.pi(self.features), [h[0]]

def value_function(self):
    return self.vf(self.features).reshape(-1)
""",
    "PortedModule": """
def setup(self):
    self.body = nn.Sequential(nn.Linear(self.obs_space.shape[0], 16), nn.Tanh())
    self.pi, self.vf = nn.Linear(16, self.num_outputs), nn.Linear(16, 1)

def _forward(self, batch, **kwargs):
    features = self.body(self.flat_obs_from(batch))
    return {Columns.ACTION_DIST_INPUTS: self.pi(features), Columns.EMBEDDINGS: features}

def compute_values(self, batch, embeddings=None):
    if embeddings is None:
        embeddings = self._forward(batch)[Columns.EMBEDDINGS]
    return self.vf(embeddings).squeeze(-1)
""",
}
_FILE = re.compile(r"^# ([\w/]+\.(?:py|ipynb|txt))\n", re.MULTILINE)
_RUN = re.compile(r"^# Run: migrate (.*)$", re.MULTILINE)


def arguments(snippet):
    return (_RUN.findall(snippet) or ["."])[0].split()


def files(snippet):
    """By the comments that name them. Code without such a name gets a model beside it."""
    unnamed, *named = _FILE.split(_RUN.sub("", snippet))
    if named and named[0] == "requirements.txt":
        return {named[0]: named[1], "net.py": completed("", needs_model=True)}
    if named:
        pairs = zip(named[::2], named[1::2], strict=True)
        return {name: completed(text) if name.endswith(".py") else text for name, text in pairs}
    return {"net.py": completed(unnamed, needs_model=True)}


def _is_method(node):
    return isinstance(node, ast.FunctionDef) and node.args.args[0].arg == "self"


def completed(snippet, needs_model=False):
    try:
        module = ast.parse(snippet)
    except SyntaxError:
        return snippet
    methods = list(filter(_is_method, module.body))
    if methods or (needs_model and "class Net" not in snippet):
        is_recurrent = re.search(r"forward_rnn|get_initial_state|state\[0\]", snippet)
        base = "RecurrentNetwork" if is_recurrent else "TorchModelV2"
        (cls,) = ast.parse(f"class Net({base}, nn.Module): ...").body
        cls.body = methods or cls.body
        rest = [node for node in module.body if node not in methods]
        later = [node for node in rest if not methods or "Net" in ast.unparse(node)]
        module.body = [*(node for node in rest if node not in later), cls, *later]
    for cls in (node for node in module.body if isinstance(node, ast.ClassDef)):
        for base in TEMPLATES.keys() & map(ast.unparse, cls.bases):
            template = TEMPLATES[base]
            if "self.cell" in snippet:
                template = re.sub(
                    r"gru = nn.GRU(.*), batch_first=True", r"cell = nn.GRUCell\1", template
                )
            if "use_lstm" in snippet:
                template = template.replace("16, num_outputs", "16, 1")
            _fill(cls, ast.parse(template).body)
    text = ast.unparse(module) + "\n"
    used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    used -= {node.name for node in ast.walk(module) if isinstance(node, ast.alias)}
    lines = (form.format(n) for names, form in IMPORTS.items() for n in names.split() if n in used)
    return "".join(f"{line}\n" for line in lines) + text


def _fill(cls, template):
    own = {node.name: node for node in cls.body if isinstance(node, ast.FunctionDef)}
    for method in template:
        if method.name not in own:
            cls.body.append(method)
        else:
            body = own[method.name].body
            for i in [i for i, node in enumerate(body) if ast.unparse(node) == "..."]:
                body[i : i + 1] = method.body
    cls.body = [node for node in cls.body if ast.unparse(node) != "..."]


def statements(text):
    """The lines of some code, without layout."""
    return [
        line.strip() for line in ast.unparse(ast.parse(textwrap.dedent(text))).splitlines() if line
    ]
