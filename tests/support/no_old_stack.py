"""Takes RLlib's old stack away from everything but Ray, whose own code still needs it today."""

import builtins
import importlib
import re
import sys

_GONE = re.compile(
    r"ray\.rllib\.(models|evaluation|execution|agents|offline\.(json_|io_context|input_)"
    r"|policy\.(?!sample_batch)|env\.(base_env|vector_env|external_env|remote_base_env)"
    r"|utils\.(exploration|filter|policy)|algorithms\.\w+\.\w+_(policy|model)|algorithms\.callbacks)"
)
_NAMES = {"RLModuleConfig", "Policy", "RolloutWorker", "BaseEnv", "JsonWriter", "IOContext"}
_ATTRIBUTES = """
    _disable_action_flattening _disable_preprocessor_api _fake_gpus eager_max_retraces eager_tracing
    enable_env_runner_and_connector_v2 enable_rl_module_and_learner enable_tf1_exec_eagerly
    exploration_config keep_per_episode_custom_metrics local_tf_session_args model num_gpus
    observation_filter observation_fn optimizer policy_map_capacity policy_states_are_swappable
    preprocessor_pref remote_env_batch_wait_ms remote_worker_envs render_env sample_collector
    sampler_perf_stats_ema_coef simple_optimizer tf_session_args update_worker_filter_stats
    use_worker_filter_stats
""".split()


def _is_ray_asking():
    frame = sys._getframe(2)
    while frame.f_code.co_name in ("__getattribute__", "__getattr__", "__setattr__"):
        frame = frame.f_back
    return frame.f_globals.get("__name__", "").partition(".")[0] == "ray"


class _OnlyForRay:
    """Others find no such attribute, until they set one themselves."""

    def __init__(self, name):
        self.name, self.hidden = name, f"rays_{name}"

    def __get__(self, config, cls=None):
        for key in (self.name, self.hidden) if _is_ray_asking() else (self.name,):
            if config is not None and key in vars(config):
                return vars(config)[key]
        raise AttributeError(f"{type(config).__name__!r} object has no attribute {self.name!r}")

    def __set__(self, config, value):
        is_rays = _is_ray_asking() and sys._getframe(1).f_code.co_name != "update_from_dict"
        vars(config)[self.hidden if is_rays else self.name] = value


def _refuse_old(name, names=()):
    if _GONE.match(name):
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    for one in names if name.startswith("ray.rllib") else ():
        if one in _NAMES or one.endswith("TorchPolicy") or _GONE.match(f"{name}.{one}"):
            raise ImportError(f"cannot import name {one!r} from {name!r}", name=name)


def remove():
    """For the rest of the process."""
    plain_import, import_module = builtins.__import__, importlib.import_module

    def statement(name, globals=None, locals=None, fromlist=(), level=0):
        if name.startswith("ray.") and not _is_ray_asking():
            _refuse_old(name, fromlist or ())
        module = plain_import(name, globals, locals, fromlist, level)
        if name == "ray.rllib.algorithms.algorithm_config" and hasattr(module, "AlgorithmConfig"):
            for key in set(_ATTRIBUTES) - vars(module.AlgorithmConfig).keys():
                setattr(module.AlgorithmConfig, key, _OnlyForRay(key))
        return module

    def call(name, package=None):
        if not _is_ray_asking():
            _refuse_old(name)
        return import_module(name, package)

    builtins.__import__, importlib.import_module = statement, call
