"""The records of the algorithms, against the installed Ray and against `upgrade`."""

import importlib
import pkgutil

import pytest
from ray.rllib import algorithms as rllib
from ray.rllib.algorithms import AlgorithmConfig

from rlmodule_rnn import upgrade
from rlmodule_rnn.algorithms import UPGRADED, record_named, record_of

for package in pkgutil.iter_modules(rllib.__path__):
    if package.ispkg:
        importlib.import_module(f"{rllib.__name__}.{package.name}")


def configs_of_rllib(base=AlgorithmConfig):
    for cls in base.__subclasses__():
        if cls.__module__.startswith("ray.") and not cls.__name__.endswith("AlgorithmConfig"):
            yield from (cls, *configs_of_rllib(cls))


@pytest.mark.parametrize("cls", list(configs_of_rllib()))
def test_each_algorithm_of_rllib_has_a_record_that_fits_its_config(cls):
    config = type("Mine", (cls,), {})()
    record = record_of(config)
    assert f"{record.name}Config" == cls.__name__, "Add a record to rlmodule_rnn/algorithms.py."
    assert record.is_asynchronous == isinstance(config, rllib.IMPALAConfig)
    assert record.has_q_heads == isinstance(config, rllib.DQNConfig)
    assert record.has_q_critics == isinstance(config, rllib.SACConfig)


@pytest.mark.parametrize("name", UPGRADED)
def test_each_upgraded_algorithm_has_its_class(name):
    assert name in upgrade.__all__, "Add its class to rlmodule_rnn/upgrade/algorithms.py."
    config, record = upgrade.upgrade_algorithm(name).get_default_config(), record_named(name)
    assert type(config) is pkgutil.resolve_name(f"{record.module}:{name}Config")
    assert record_of(config).name == (record.rebuilt_on or name)
