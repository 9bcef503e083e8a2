"""Which classes are found, and what becomes of the code around them."""

import importlib
import runpy

import numpy as np
import pytest
from gymnasium import spaces

from migrate import codes
from migrate.source.moves import NUMPY_REMOVALS, moved_to
from rlmodule_rnn.ported import PortedModule
from tests.support.cli import CLASS, IMPORTS, MODEL, edit, migrate, run, write

TORCH = "import torch\nfrom torch import nn\n"
V2 = "ray.rllib.models.torch.torch_modelv2"


def executed(path):
    """The file's namespace, after checking that its Net can be built."""
    namespace = runpy.run_path(str(path))
    module = namespace["Net"](
        observation_space=spaces.Box(0, 1, (2,)), action_space=spaces.Discrete(2)
    )
    assert isinstance(module, PortedModule)
    return namespace


@pytest.mark.parametrize(
    ("header", "spelling"),
    [
        (f"from {V2} import TorchModelV2 as Old", "Old"),
        (f"import {V2}", f"{V2}.TorchModelV2"),
        (f"import {V2} as old", "old.TorchModelV2"),
        ("from ray.rllib.models.torch import torch_modelv2", "torch_modelv2.TorchModelV2"),
        ("from ray import rllib", "rllib.models.torch.torch_modelv2.TorchModelV2"),
        ("from ray.rllib.models.torch.fcnet import TorchModelV2", "TorchModelV2"),
        (f"from {V2} import TorchModelV2\nBase = TorchModelV2", "Base"),
        (
            f"try:\n    from {V2} import TorchModelV2\nexcept ImportError:\n    TorchModelV2 = object",
            "TorchModelV2",
        ),
        (f"if True:\n    from {V2} import TorchModelV2", "TorchModelV2"),
        (f"import os; from {V2} import TorchModelV2", "TorchModelV2"),
        (f"from {V2} import TorchModelV2\nPortedModule = None", "TorchModelV2"),
        (f"from {V2} import *", "TorchModelV2"),
    ],
)
def test_base_is_found_under_any_spelling(project, header, spelling):
    write(project, {"net.py": TORCH + header + "\n" + CLASS.replace("TorchModelV2", spelling)})
    assert migrate(".").classes == {"Net": "ported"}
    executed(project / "net.py")
    assert "ray.rllib" not in (project / "net.py").read_text().replace("ray.rllib.core", "")


def test_lookalikes_are_left_alone(project):
    files = {
        "own.py": TORCH + "class TorchModelV2: pass\n" + CLASS,
        "new.py": "from ray.rllib.core.rl_module.torch import TorchRLModule\nclass New(TorchRLModule): pass\n",
        "other.py": "import gym\nimport numpy as np\nx = np.product([1])\n",
    }
    write(project, files)
    result = migrate(".")
    assert (result.status, result.classes) == (0, {})
    assert {p.name: p.read_text() for p in project.iterdir()} == files


CHILD = """
import torch
from pkg.base import Net

class Child(Net):
    def get_initial_state(self):
        return [torch.zeros(2)]
"""
PACKAGE = {
    "pkg/__init__.py": "",
    "pkg/base.py": MODEL,
    "pkg/more/__init__.py": "",
    "pkg/more/child.py": CHILD,
}


def test_part_of_a_package_without_its_base(project):
    write(project, PACKAGE)
    result = migrate("pkg/more")
    assert (result.status, result.classes) == (1, {"Child": "M104"})
    assert (project / "pkg/base.py").read_text() == MODEL


def test_package_migrated_one_part_after_the_other(project):
    write(project, PACKAGE)
    first = migrate("pkg/base.py")
    assert (first.classes, first.codes) == ({"Net": "ported"}, ["M109"])
    assert (project / "pkg/more/child.py").read_text() == CHILD
    second = migrate("pkg/more", "--verify")
    assert (second.status, second.verdicts["Child"]["status"]) == (0, "equivalent")


@pytest.mark.parametrize("folder", ["src", "a folder/é"])
def test_inheritance_without_packages(project, folder):
    write(project, {f"{folder}/pkg/base.py": MODEL, "scripts/child.py": CHILD})
    result = migrate(".", "--verify")
    assert (result.status, len(result.verdicts)) == (0, 2)


@pytest.mark.parametrize(
    "body",
    [
        "def _forward(self, x):\n        return x",
        "def size(self):\n        return self.config",
        "def __init__(self, *args):\n        super().__init__(*args)\n        self.catalog = 1",
    ],
)
def test_subclass_left_out_of_the_first_run_is_ported_by_the_second(project, body):
    write(
        project,
        {
            "base.py": MODEL + "    config = 1\n",
            "child.py": f"from base import Net\nclass Child(Net):\n    {body}\n",
        },
    )
    assert "M109" in migrate("base.py").codes
    assert migrate(".").classes == {"Net": "already ported", "Child": "ported"}
    assert "legacy_" in (project / "child.py").read_text()
    assert migrate(".", "--check").status == 0


def test_parent_stays_if_porting_it_would_break_a_subclass(project):
    write(
        project,
        {"net.py": MODEL + "class Meta(type): pass\nclass Child(Net, metaclass=Meta): pass\n"},
    )
    assert migrate(".").classes == {"Net": "M107", "Child": "M107"}


def test_refused_subclass_of_a_port_stays_refused(project):
    child = "from ray.rllib.algorithms.ddpg.ddpg_torch_model import DDPGTorchModel as D\nclass Child(Net):\n    def make(self): D()\n"
    write(project, {"net.py": MODEL + child})
    assert migrate(".").classes == {"Net": "ported", "Child": "M102"}


def test_broken_file_outside_the_path_is_reported_and_then_mended(project):
    helper = "from ray.rllib.utils.torch_ops import FLOAT_MIN\nLOW = FLOAT_MIN / 2\n"
    write(project, {"shared.py": helper, "models/net.py": "from shared import LOW\n" + MODEL})
    assert migrate("models").codes == ["M213"]
    assert (project / "shared.py").read_text() == helper
    assert migrate(".").codes == []


def test_import_cycles_end(project):
    write(
        project,
        {
            "a.py": "from b import B\nclass A(B): pass\n",
            "b.py": "from a import A, X\nclass B(A): pass\nclass C(X): pass\n",
        },
    )
    assert migrate(".").status == 0


def test_untouched_class_keeps_the_imports_that_it_shares_with_a_port(project):
    header = """\
from ray.rllib.models.torch.misc import SlimFC
from ray.rllib.utils.annotations import override
"""
    kept = "    @override(TorchModelV2)\n    def forward(self):\n        return SlimFC\n"
    port = CLASS.replace("nn.Linear", "SlimFC").replace(
        "    def forward", "    @override(TorchModelV2)\n    def forward"
    )
    write(
        project,
        {"net.py": IMPORTS + header + port + "\n\nclass Q(TorchModelV2, metaclass=type):\n" + kept},
    )
    assert migrate(".").classes == {"Net": "ported", "Q": "M107"}
    assert (project / "net.py").read_text().endswith(kept)
    namespace = executed(project / "net.py")
    assert namespace["Q"].forward(None).__module__ == "ray.rllib.models.torch.misc"
    assert "PortedSlimFC(self.obs_space" in (project / "net.py").read_text()


def test_local_names_that_hide_an_import_are_not_rewritten(project):
    tail = (
        "def helper(TorchModelV2):\n    return [TorchModelV2 for _ in 'a'], dict(TorchModelV2=1)\n"
    )
    write(project, {"net.py": MODEL + tail})
    migrate(".")
    assert (project / "net.py").read_text().endswith(tail)


def test_comments_on_removed_code_survive(project):
    source = f"""\
# licence
from {V2} import (  # one
    TorchModelV2,  # two
)
# three
from ray.rllib.utils.annotations import override  # four
{TORCH}{CLASS.replace("TorchModelV2, nn.Module):", "  # five" + chr(10) + "    TorchModelV2,  # six" + chr(10) + "    nn.Module,  # seven" + chr(10) + "):")}
    # eight
    @override(TorchModelV2)  # nine
    def variables(self):
        return []
    # ten
"""
    write(project, {"net.py": source})
    migrate(".")
    executed(project / "net.py")
    for word in [
        "licence",
        "one",
        "two",
        "three",
        "four",
        "five",
        "six",
        "seven",
        "eight",
        "nine",
        "ten",
    ]:
        assert (project / "net.py").read_text().count(f"# {word}\n") == 1


def test_what_has_moved_is_mended_in_the_files_that_a_port_imports(project, monkeypatch):
    helper = """\
        import gym.spaces
        import numpy
        from gym.spaces import Box as B
        from numpy import product
        from ray.rllib.agents import ppo
        from ray.rllib.policy.policy import TupleActions
        from ray.rllib.utils.torch_ops import FLOAT_MIN as LOW, sequence_mask
        from ray.rllib.utils.typing import TrainerConfigDict

        def all_of(config: TrainerConfigDict):
            return gym.spaces.Box is B, numpy.float(product([2, 3])), ppo.PPOTrainer.__name__, LOW < 0
    """
    write(project, {"rotten.py": helper, "net.py": "from rotten import all_of\n" + MODEL})
    assert migrate(".").status == 0
    monkeypatch.syspath_prepend(project)
    assert executed(project / "net.py")["all_of"]({}) == (True, 6.0, "PPO", True)


@pytest.mark.parametrize(
    "old",
    [
        "agents.trainer.Trainer",
        "agents.ppo.ppo.PPOTrainer",
        "agents.ppo.APPOTrainer",
        "agents.impala.ImpalaTrainer",
        "agents.callbacks.DefaultCallbacks",
        "agents.registry.get_trainer_class",
        "agents.dqn.dqn_torch_model.DQNTorchModel",
        "agents.trainer_config.TrainerConfig",
        "utils.tf_ops.one_hot",
        "utils.types.ModelConfigDict",
        "utils.typing.PartialTrainerConfigDict",
        "utils.typing.Tuple",
        "utils.space_utils.flatten_space",
        "utils.deprecation.deprecation_warning",
        "utils.explained_variance.explained_variance",
        "utils.framework.get_activation_fn",
        "utils.framework.TensorStructType",
        "models.tf.visionnet_v1._get_filter_config",
        "models.model.restore_original_dimensions",
        "models.lstm.add_time_dimension",
        "models.extra_spaces.Simplex",
        "models.torch.recurrent_torch_model.RecurrentTorchModel",
        "evaluation.sample_batch.SampleBatch",
        "policy.torch_policy.LearningRateSchedule",
        "env.pettingzoo_env.PettingZooEnv",
        "examples.env.random_env.RandomEnv",
        "examples.cartpole_lstm.CartPoleStatelessEnv",
        "examples.custom_keras_rnn_model.RepeatInitialEnv",
    ],
)
def test_moved_names_exist_in_the_installed_ray(old):
    module, _, name = moved_to(f"ray.rllib.{old}").rpartition(".")
    assert hasattr(importlib.import_module(module), name)


def test_numpy_replacements_exist():
    assert all(hasattr(np, new[1:]) for new in NUMPY_REMOVALS.values() if new[0] == ".")


def test_registration_beside_the_class_keeps_working(project):
    tail = "from ray.rllib.models import ModelCatalog\nModelCatalog.register_custom_model('net', Net)\n"
    write(project, {"net.py": MODEL + tail})
    assert migrate(".").status == 0
    executed(project / "net.py")
    assert "ModelCatalog" not in (project / "net.py").read_text()


def test_edits_to_a_port_survive_the_next_run(project):
    write(project, {"net.py": "from ray.rllib.utils.annotations import override\n" + MODEL})
    migrate(".")
    edit(project / "net.py", "    def setup", "    @override(PortedModule)\n    def setup")
    assert migrate(".", "--check").status == 0


def test_select_and_ignore_choose_the_rewrites(project):
    write(project, {"net.py": "import gym\n" + MODEL})
    assert "import gym\n" not in run(".", "--diff", "--select", "M002").out.replace(
        "-import gym\n", ""
    )
    assert "PortedModule" not in run(".", "--diff", "--select", "M002").out
    migrate(".", "--ignore", "M002")
    assert (project / "net.py").read_text().startswith("import gym\n")


def test_a_stated_form_is_believed(project):
    write(project, {"net.py": MODEL})
    migrate(".", "--ignore", codes.DIRECT_FORM)
    through_a_helper = "return helper(self, batch)\n\n    forward_form = 'general'"
    edit(project / "net.py", "return self.run_forward(batch)", through_a_helper)
    assert [cls["form"] for cls in migrate(".", "--check").json["classes"]] == ["general"]
