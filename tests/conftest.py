import loopback  # noqa: F401

# isort: split
import gc
import inspect
import os
import shutil
import sys
import threading
import time
from types import SimpleNamespace
from unittest import mock

os.environ["OMP_NUM_THREADS"] = "1"  # Before NumPy reads it.

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support.cli import FIXTURES, ROOT, migrate

if np.__version__.startswith("1."):
    # The stored checkpoints were pickled under NumPy 2.
    sys.modules["numpy._core.numeric"] = np.core.numeric
settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    # Shrinking a failure migrates and builds hundreds of models, which takes minutes.
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

#: These start first, so that no worker is left with one of them at the end.
LONGEST = (
    "script",
    "remote",
    "spec_training",
    "docs_guide",
    "verify",
    "zoo",
    "verify_episodes",
    "docs_code",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)
    gc.freeze()  # Or every full collection would walk all of torch and Ray.


@pytest.fixture(scope="session")
def finished_threads():
    """APPO's and IMPALA's learner threads outlive `stop`, and poll 10,000 times a second."""
    from ray.rllib.algorithms.appo import utils
    from ray.rllib.algorithms.impala import impala_learner

    finished = set()

    def sleep(seconds):
        if threading.current_thread() in finished:
            threading.Event().wait()
        time.sleep(max(seconds, 0.002))

    utils.time = impala_learner.time = SimpleNamespace(**vars(time) | {"sleep": sleep})
    return finished


@pytest.fixture(autouse=True)
def _park_learner_threads(finished_threads):
    before = set(threading.enumerate())
    yield
    finished_threads.update(set(threading.enumerate()) - before)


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
    os.environ["PYTHONPATH"] = os.pathsep.join([str(zoo), str(ROOT)])
    # Or workers would start that never get a task, and those that do would yield to the tests.
    os.environ.update(RAY_prestart_worker_first_driver="0", RAY_worker_niceness="0")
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
