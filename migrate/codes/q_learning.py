"""Models of the algorithms that learn Q values."""

from migrate.codes.rules import Level, rule

ALGORITHM_BASE = rule(
    "M102",
    Level.MANUAL,
    "base class with its own heads",
    "The base class, such as that of SAC or DDPG, supplies networks that a port would lack.",
    "For SAC, DDPG or TD3, delete the class and train `rlmodule_rnn.recurrent_sac_spec`, which has "
    "memory and masks. For PPO, APPO, IMPALA or DQN, inherit from TorchModelV2 and nn.Module and "
    "run migrate again.",
    before="class Net(SACTorchModel): ...",
    after="""
    spec = recurrent_sac_spec(core="gru")
    algo = configure(SACConfig().rl_module(rl_module_spec=spec)).build_algo()
    """,
)
R2D2_AS_DQN = rule(
    "M522",
    Level.NOTE,
    "R2D2 runs as DQN",
    "R2D2 has left RLlib. `rlmodule_rnn.upgrade.R2D2` is RLlib's DQN on sequences, with R2D2's "
    "defaults and burn-in. It does not rescale targets (`use_h_function`), and a sequence starts "
    "from its stored state whatever `zero_init_states` says.",
    "If returns reach the hundreds, scale the rewards down. Set both settings to False to accept "
    "the change.",
    before='tune.run("R2D2", config={"model": {"use_lstm": True}})',
    after="""
    config = {"model": {"use_lstm": True}, "use_h_function": False, "zero_init_states": False}
    tune.run("R2D2", config=upgrade_config(config, "R2D2"))
    """,
)
