"""Models of the algorithms that learn Q values."""

from migrate.codes.rules import Level, rule

ALGORITHM_BASE = rule(
    "M102",
    Level.MANUAL,
    "base class with its own heads",
    "The base class, such as that of DQN, SAC or DDPG, supplies networks that a port would lack.",
    "For PPO, APPO or IMPALA, inherit from TorchModelV2 and nn.Module and run migrate again. "
    "For other algorithms, write an RLModule with that algorithm's outputs.",
    before="class Net(SACTorchModel): ...",
    after="class Net(TorchModelV2, nn.Module): ...",
)
