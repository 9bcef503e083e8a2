"""Memory in plain torch. A core is an `nn.Module` with:

    __init__(input_size, hidden_size, num_layers, **core_options)
    initial_state() -> a dict of tensors without a batch axis
    forward(x[B, T, input_size], state) -> (y[B, T, hidden_size], state)

A step's output may depend only on that row's earlier steps. An entry in `CORES` gives a core
its name in the specs and the tests of every core. Those there start from zeros of floating point.
"""

from torch import Tensor, nn

from rlmodule_rnn.cores.attention import WindowAttention
from rlmodule_rnn.cores.gru import GRU
from rlmodule_rnn.cores.lru import LRU
from rlmodule_rnn.cores.lstm import LSTM
from rlmodule_rnn.cores.mingru import MinGRU
from rlmodule_rnn.cores.none import NoMemory

CoreState = dict[str, Tensor]

CORES: dict[str, type[nn.Module]] = {
    "lstm": LSTM,
    "gru": GRU,
    "lru": LRU,
    "mingru": MinGRU,
    "attention": WindowAttention,
    "none": NoMemory,
}
