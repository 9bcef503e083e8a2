"""Classes that stay as they were, and why."""

from __future__ import annotations

from collections.abc import Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis import old_stack
from migrate.models.analysis.models import Model, Models, Status
from migrate.source.classes import Class
from migrate.source.scopes import last_part


def is_worth_checking(model: Model) -> bool:
    """Whether the class will be ported once its owner has mended it."""
    return model.refusal is not None and model.refusal.code == codes.BROKEN_CONSTRUCTOR


def check(models: Models) -> Iterator[Finding]:
    for model in models.inside(Status.REFUSED):
        cls = model.cls
        assert model.refusal is not None
        yield model.refusal
        bases = {last_part(name) for name in cls.externals}
        if is_worth_checking(model) and bases <= {"TorchModelV2", "RecurrentNetwork"}:
            yield cls.finding(codes.NOT_A_MODULE, f"{cls.name} does not inherit from nn.Module")
    for model in models.inside(Status.PORTED):
        for child in model.cls.children:
            if child.source.path not in models.project.files and _is_legacy(models, child):
                message = f"{child.name} in {child.source.path} inherits from {model.cls.name}"
                yield model.cls.finding(codes.SUBCLASS_OUTSIDE, message)


def _is_legacy(models: Models, cls: Class) -> bool:
    symbols = models.project.symbols_in(cls.source, cls.node)
    is_refused = models.status(cls) is Status.REFUSED
    return is_refused or any(old_stack.is_old_stack(symbol.external) for _, symbol in symbols)
