"""What the old stack's names mean. Matched by their last part, since Ray moved them often."""

from __future__ import annotations

import re
from enum import Enum, auto

from migrate.source.scopes import last_part

RUNTIME = "rlmodule_rnn.ported"
UPGRADE = "rlmodule_rnn.upgrade"

#: Model classes -> their replacements.
_MODELS = {
    "ModelV2": "PortedModule",
    "TorchModelV2": "PortedModule",
    "RecurrentNetwork": "PortedRecurrentModule",
    "RecurrentTorchModel": "PortedRecurrentModule",
    "DQNTorchModel": "DQNTorchModel",
    "FullyConnectedNetwork": "FullyConnectedNetwork",
    "VisionNetwork": "VisionNetwork",
    "ComplexInputNetwork": "ComplexInputNetwork",
}
#: RLlib's example models, which have equivalents of these names.
EXAMPLES = {"TorchActionMaskModel", "TorchParametricActionsModel", "TorchRNNModel"}
_MODELS |= {name: name for name in EXAMPLES}
#: These bring a value function, and `nn.Module`.
NETWORKS = {"FullyConnectedNetwork", "VisionNetwork", "ComplexInputNetwork", *EXAMPLES}
WRAPPERS = {"LSTMWrapper", "AttentionWrapper"}
#: All that come with layers of their own.
WITH_LAYERS = {*NETWORKS, *WRAPPERS, "GTrXLNet", "SACTorchModel"}
_MODELS |= {name: name for name in WITH_LAYERS}

DISTRIBUTIONS = {
    "ActionDistribution",
    *(
        f"Torch{kind}"
        for kind in """
        Beta Categorical Deterministic DiagGaussian Dirichlet DistributionWrapper
        MultiActionDistribution MultiCategorical SquashedGaussian
        """.split()
    ),
}
#: The same to any caller, so they are replaced wherever they are used.
LAYERS = {
    *DISTRIBUTIONS,
    "AppendBiasLayer",
    "NoisyLayer",
    "Reshape",
    "SlimConv2d",
    "SlimFC",
    "get_filter_config",
    "normc_initializer",
    "same_padding",
}
#: Torch-only or not what an old Policy expects, so replaced only in code that a port runs.
_HELPERS = {
    "MODEL_DEFAULTS",
    "Preprocessor",
    "ViewRequirement",
    "add_time_dimension",
    "flatten",
    "get_activation_fn",
    "get_preprocessor",
    "restore_original_dimensions",
}
_CATALOG = {
    "_wrap_if_needed": "wrap_if_needed",
    "get_action_dist": "get_action_dist",
    "register_custom_action_dist": "register_custom_action_dist",
    "get_model_v2": "get_model_v2",
    "get_preprocessor_for_space": "Preprocessor",
    "register_custom_model": "register_custom_model",
}

_OLD_MODULES = re.compile(
    r"ray\.rllib\.(models|agents|policy(?!\.sample_batch|\.policy\.PolicySpec)"
    r"|evaluation(?!\.postprocessing\.Postprocessing)|algorithms\.\w+\.\w+_(policy|model))\b"
)


class Base(Enum):
    TORCH = auto()  #: One that a port can stand in for.
    PORTED = auto()
    TENSORFLOW = auto()
    ALGORITHM = auto()
    NEUTRAL = auto()  #: `ModelV2` itself.


def is_old_stack(dotted: str) -> bool:
    return _OLD_MODULES.match(dotted) is not None


def is_nn_module(dotted: str) -> bool:
    return dotted.startswith("torch.") and last_part(dotted) == "Module"


def _is_tensorflow(dotted: str) -> bool:
    return re.search(r"\.tf\.|_tf_|_tf\.|TF[A-Z]|Keras", dotted) is not None


def base_kind(dotted: str) -> Base | None:
    """What kind of model a class is that inherits from `dotted`, if it is one."""
    name = last_part(dotted)
    if dotted.startswith(f"{RUNTIME}."):
        return Base.PORTED if name in (*_MODELS.values(), "BuiltInModel") else None
    if not dotted.startswith("ray.rllib.") or "RLModule" in name or ".core." in dotted:
        return None
    if name == "ModelV2":
        return Base.NEUTRAL
    if name in _MODELS or re.search(r"Model(V2)?$", name):
        if _is_tensorflow(dotted) or name == "Model" or f"Torch{name}" in EXAMPLES:
            return Base.TENSORFLOW
        return Base.TORCH if name in _MODELS else Base.ALGORITHM
    return None


def replacement(dotted: str) -> str | None:
    """The name in `rlmodule_rnn.ported` that stands in for `dotted`."""
    owner, _, name = dotted.rpartition(".")
    if not dotted.startswith("ray.rllib.") or _is_tensorflow(dotted):
        return None
    if last_part(owner) == "ModelCatalog":
        return _CATALOG.get(name)
    if last_part(owner)[0].isupper():
        return None
    if ".examples." in dotted and f"Torch{name}" in EXAMPLES:
        return f"Torch{name}"  # A script that can choose TensorFlow's now trains with torch.
    if name in _MODELS:
        return _MODELS[name]
    if owner.endswith("distributions"):
        return None  # The new stack's, under the same names.
    in_old_module = is_old_stack(dotted) or owner == "ray.rllib.utils.framework"
    return name if in_old_module and name in LAYERS | _HELPERS else None
