"""Whether a pin can be installed beside this package."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from itertools import islice

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

PACKAGE = "rlmodule-rnn"
_CONDA_NAMES = {"numpy-base": "numpy", "pytorch": "torch"}
#: Each release needs one release of torch. These are the ones for our oldest.
_WITH_TORCH = {"torchaudio": ">=2.4", "torchvision": ">=0.19"}


@cache
def needed() -> dict[str, SpecifierSet]:
    """What this package asks for, and what the installed Ray does."""
    found = {name: SpecifierSet(text) for name, text in _WITH_TORCH.items()}
    found["python"] = SpecifierSet(metadata.metadata(PACKAGE)["Requires-Python"])
    # The pre-commit hook has no Ray.
    for package in (metadata.distribution(PACKAGE), *islice(metadata.distributions(name="ray"), 1)):
        for one in map(Requirement, package.requires or ()):
            if not one.marker or one.marker.evaluate({"extra": "rllib"}):
                name = canonicalize_name(one.name)
                found[name] = found.get(name, SpecifierSet()) & one.specifier
    return found


def name_of(written: str) -> str:
    name = canonicalize_name(written.rpartition("::")[2])
    is_part_of_ray = re.fullmatch(r"ray-(air|all|core|dashboard|default|rllib|tune)", name)
    return "ray" if is_part_of_ray else _CONDA_NAMES.get(name, name)


def parsed(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _versions_near(specifiers: SpecifierSet) -> Iterator[Version]:
    for specifier in specifiers:
        try:
            release = Version(specifier.version.removesuffix(".*")).release
        except InvalidVersion:
            continue
        yield from (Version(".".join(map(str, release + tail))) for tail in ((), (0, 0, 1)))


def excludes_us(name: str, pin: SpecifierSet) -> bool:
    """Two ranges that overlap do so at, or just above, a version that one of them names."""
    if (ours := needed().get(name_of(name))) is None or not (pin and ours):
        return False
    both = ours & SpecifierSet(re.sub(r"\+[\w.]+", "", str(pin)))  # Without a build, as in +cu118.
    return not any(version in both for version in (Version("0"), *_versions_near(both)))


def lowest(pin: SpecifierSet) -> Version | None:
    return min((version for version in _versions_near(pin) if version in pin), default=None)


def conda_pin(text: str) -> SpecifierSet:
    """For what follows the name in `numpy=1.21=py38_0`, `numpy 1.21` or `numpy>=1.2`."""
    exact = re.match(r"\s*=?\s*(\d[\d.]*?)\.?\*?(?:[= a-z].*)?$", text)
    return _specifiers(f"=={exact[1]}.*" if exact else re.sub(r"(?<=\d)=.*", "", text))


def poetry_pin(text: str) -> SpecifierSet:
    def standard(part: str) -> str:
        if not (match := re.fullmatch(r"([\^~]?)(\d[\d.]*)(\+.*)?", part.strip())):
            return f"=={part.strip()}" if part.strip()[:1].isdigit() else part
        sign, version = match[1], match[2].rstrip(".")
        kept = 1 if sign == "^" and not version.startswith("0") else 2
        return f">={version},=={'.'.join(version.split('.')[:kept])}.*" if sign else f"=={version}"

    return _specifiers(",".join(map(standard, text.split(","))))


def _specifiers(text: str) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        return SpecifierSet()
