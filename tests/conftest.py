import loopback  # noqa: F401

# isort: split
import inspect
import os
import shutil
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from support import FIXTURES, migrate

os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _quick_connectors():
    """Each connector's constructor would read the source of every frame on pytest's stack."""
    from ray.rllib.connectors import connector_v2

    def stack():
        return [None, SimpleNamespace(frame=sys._getframe(2))]

    quick = SimpleNamespace(stack=stack, getargvalues=inspect.getargvalues)
    with mock.patch.object(connector_v2, "inspect", quick):
        yield


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """The legacy classes under fixtures/zoo, ported and importable."""
    folder = shutil.copytree(FIXTURES / "zoo", tmp_path_factory.mktemp("ported") / "zoo")
    assert migrate(folder).status == 0
    sys.path.insert(0, str(folder))
    return folder


@pytest.fixture(scope="session")
def local_ray(zoo):
    import ray

    # Ray's workers import the ports and the test envs.
    os.environ["PYTHONPATH"] = os.pathsep.join([str(zoo), str(FIXTURES.parent)])
    ray.init(num_cpus=6, include_dashboard=False, object_store_memory=200_000_000)
    yield
    ray.shutdown()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty current folder."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder
