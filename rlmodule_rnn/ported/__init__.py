"""What the code that `migrate` writes imports in place of RLlib's old stack."""

from rlmodule_rnn.ported.catalog import BuiltInModel, get_model_v2, register_custom_model
from rlmodule_rnn.ported.defaults import MODEL_DEFAULTS
from rlmodule_rnn.ported.distributions import (
    ActionDistribution,
    TorchBeta,
    TorchCategorical,
    TorchDeterministic,
    TorchDiagGaussian,
    TorchDirichlet,
    TorchDistributionWrapper,
    TorchMultiActionDistribution,
    TorchMultiCategorical,
    TorchSquashedGaussian,
    get_action_dist,
    register_custom_action_dist,
)
from rlmodule_rnn.ported.examples import (
    TorchActionMaskModel,
    TorchParametricActionsModel,
    TorchRNNModel,
)
from rlmodule_rnn.ported.layers import (
    AppendBiasLayer,
    NoisyLayer,
    Reshape,
    SlimConv2d,
    SlimFC,
    add_time_dimension,
    flatten,
    get_activation_fn,
    get_filter_config,
    normc_initializer,
    same_padding,
)
from rlmodule_rnn.ported.memory_bases import AttentionWrapper, GTrXLNet, LSTMWrapper, wrap_if_needed
from rlmodule_rnn.ported.module import PortedModule, PortedRecurrentModule
from rlmodule_rnn.ported.networks import (
    ComplexInputNetwork,
    DQNTorchModel,
    FullyConnectedNetwork,
    VisionNetwork,
)
from rlmodule_rnn.ported.preprocessing import (
    Preprocessor,
    get_preprocessor,
    restore_original_dimensions,
)
from rlmodule_rnn.ported.sac import SACTorchModel
from rlmodule_rnn.ported.views import ViewRequirement

__all__ = [
    "MODEL_DEFAULTS",
    "ActionDistribution",
    "AppendBiasLayer",
    "AttentionWrapper",
    "BuiltInModel",
    "ComplexInputNetwork",
    "DQNTorchModel",
    "FullyConnectedNetwork",
    "GTrXLNet",
    "LSTMWrapper",
    "NoisyLayer",
    "PortedModule",
    "PortedRecurrentModule",
    "Preprocessor",
    "Reshape",
    "SACTorchModel",
    "SlimConv2d",
    "SlimFC",
    "TorchActionMaskModel",
    "TorchBeta",
    "TorchCategorical",
    "TorchDeterministic",
    "TorchDiagGaussian",
    "TorchDirichlet",
    "TorchDistributionWrapper",
    "TorchMultiActionDistribution",
    "TorchMultiCategorical",
    "TorchParametricActionsModel",
    "TorchRNNModel",
    "TorchSquashedGaussian",
    "ViewRequirement",
    "VisionNetwork",
    "add_time_dimension",
    "flatten",
    "get_action_dist",
    "get_activation_fn",
    "get_filter_config",
    "get_model_v2",
    "get_preprocessor",
    "normc_initializer",
    "register_custom_action_dist",
    "register_custom_model",
    "restore_original_dimensions",
    "same_padding",
    "wrap_if_needed",
]
