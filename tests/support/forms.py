"""Holds a class in both forms to the legacy class."""

import ast
import io
import runpy
import tokenize
from collections import Counter

import numpy as np
import torch
import tree
from gymnasium import spaces
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.models.catalog import MODEL_DEFAULTS, ModelCatalog
from ray.rllib.models.preprocessors import get_preprocessor

from tests.support.cli import migrate, write
from tests.support.idioms import BOX

THREE = spaces.Discrete(3)


def ported(folder, source, *flags, name="Net"):
    write(folder, {"net.py": source})
    entries = migrate(folder, *flags).json["classes"]
    return runpy.run_path(str(folder / "net.py"))[name], entries


def build(cls, space=BOX, **config):
    return RLModuleSpec(cls, space, THREE, model_config=config).build()


def legacy_model(source, space, config, name="Model"):
    namespace = {}
    exec(source, namespace)
    preprocessor = get_preprocessor(space)(space)
    full = {**MODEL_DEFAULTS, **config, "custom_model": namespace[name]}
    model = ModelCatalog.get_model_v2(preprocessor.observation_space, THREE, 3, full, "torch")
    return model, preprocessor


def comments(source):
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return Counter(token.string for token in tokens if token.type == tokenize.COMMENT)


def roll_out(model, flat_obs, rewards):
    """Logits and values of each row, one step at a time."""
    logits, values = [], []
    for row, row_rewards in zip(flat_obs, rewards, strict=True):
        state = [torch.as_tensor(x).float()[None] for x in model.get_initial_state()]
        for obs, reward in zip(row, row_rewards, strict=True):
            inputs = {"obs": obs[None].clone(), "prev_rewards": reward[None]}
            out, new = model(inputs, list(state), torch.ones(1).long() if state else None)
            state = new if state else []
            logits.append(out.reshape(3))
            values.append(model.value_function().reshape(()))
    return torch.stack(logits).view(*rewards.shape, 3), torch.stack(values).view(rewards.shape)


def assert_forms_are_equal(tmp_path_factory, composed):
    space, config = composed.space, {"custom_model_config": composed.options, "fcnet_hiddens": [7]}
    torch.manual_seed(0)
    old, preprocessor = legacy_model(composed.source, space, config)
    space.seed(0)
    samples = [dict(sorted(x.items())) if isinstance(x, dict) else x for x in (space.sample() for _ in range(12))]  # fmt: skip
    flat = torch.as_tensor(np.stack([preprocessor.transform(x) for x in samples])).unflatten(0, (3, 4))  # fmt: skip
    obs = tree.map_structure(lambda *xs: torch.as_tensor(np.stack(xs)).unflatten(0, (3, 4)), *samples)  # fmt: skip
    rewards = torch.randn(3, 4)
    logits, values = roll_out(old, flat, rewards)

    for flags in (("--ignore", "M005"), ()):
        folder = tmp_path_factory.mktemp("form")
        cls, entries = ported(folder, composed.source, *flags, name="Model")
        text = (folder / "net.py").read_text()
        assert not comments(composed.source) - comments(text)
        assert "a fault in migrate" not in str(entries)
        module = build(cls, space, **config)
        module.load_state_dict(old.state_dict(), strict=True)
        state = {k: x.expand(3, *x.shape) for k, x in module.get_initial_state().items()}
        # With no full row, the batch is cut short; without state it has no time axis.
        for lengths in ([4, 2, 1], [3, 1, 2]) if state else ([4, 4, 4],):
            real = torch.arange(4) < torch.tensor(lengths)[:, None]
            batch = {"obs": obs, "prev_rewards": rewards}
            if state:
                batch |= {"state_in": state, "seq_lens": torch.tensor(lengths)}
            else:
                batch = tree.map_structure(lambda x: x.flatten(0, 1), batch)
            outputs = module.forward_train(batch)
            found = outputs["action_dist_inputs"].view(3, 4, 3)
            module.forward_train(batch | {"obs": tree.map_structure(torch.ones_like, batch["obs"])})
            trained = module.compute_values(batch, outputs["embeddings"])
            assert trained.shape == outputs["action_dist_inputs"].shape[:-1]
            torch.testing.assert_close(found[real], logits[real])
            torch.testing.assert_close(trained.view(3, 4)[real], values[real])
            torch.testing.assert_close(module.compute_values(batch).view(3, 4)[real], values[real])
            gradients = [
                torch.autograd.grad(
                    a[real].sum() + b.view(3, 4)[real].square().sum(),
                    list(model.parameters()),
                    retain_graph=True,
                    materialize_grads=True,
                )
                for a, b, model in ((found, trained, module), (logits, values, old))
            ]
            torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)

    if composed.is_direct:
        assert {(entry["form"], *entry["obstacles"]) for entry in entries} == {("direct",)}
    if composed.is_simple:
        assert (entries[0]["form"], entries[0]["obstacles"]) == ("direct", [])
        used = {getattr(n, "id", None) or getattr(n, "attr", "") for n in ast.walk(ast.parse(text))}
        assert used.isdisjoint({"input_dict", "value_function", "__init__", "run_forward"}), text
        assert not any(torch.is_tensor(x) for x in vars(module).values())
    # Other code may still build and call it the old way.
    full = {**MODEL_DEFAULTS, **config}
    part = cls(preprocessor.observation_space, THREE, 3, full, "part")
    if not composed.options:
        part.load_state_dict(old.state_dict())
        torch.testing.assert_close(roll_out(part, flat, rewards), (logits, values))
