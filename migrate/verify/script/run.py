"""Runs the three jobs for a script, and words what they found."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from migrate.codes import Level
from migrate.files.paths import shown
from migrate.pipeline import Progress, plan_migration
from migrate.sandbox.process import run_job
from migrate.sandbox.runner import NOT_CHECKED
from migrate.sandbox.script import Command, script_job
from migrate.sandbox.settings import Settings
from migrate.sandbox.targets import BUILT_IN, Target
from migrate.verify.script.settings import compare_runs
from migrate.verify.targets import originals_under
from migrate.verify.verdicts import DIFFERENT, EQUIVALENT, Verdict, through_others, verdict_on

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
_JOBS = "migrate.verify.script"
_NEEDS_OLD_RAY = "Only your old Ray knows its own defaults. Give --legacy-python EXE."


@dataclass(frozen=True)
class Check:
    #: "script", "settings", "update" or "trial"
    name: str
    status: str
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        return self.status in (EQUIVALENT, PASSED, SKIPPED)


@dataclass(frozen=True)
class CheckedRun:
    command: str
    checks: list[Check]
    verdicts: list[Verdict] = field(default_factory=list)
    #: The ported classes that the run does not use.
    unused: list[str] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        return all(one.is_clean for one in self.checks) and all(v.is_clean for v in self.verdicts)


def verify_script(
    command: Command,
    targets: Sequence[Target],
    settings: Settings,
    progress: Progress,
    legacy: Path | None = None,
    legacy_python: str | None = None,
) -> CheckedRun:
    limits = settings.general | settings.flags
    steps = iter(progress(range(3), "Running the script"))
    with tempfile.TemporaryDirectory(prefix="migrate-") as folder:
        episodes = str(Path(folder, "episodes.npz"))
        next(steps)
        with script_job(command, f"{_JOBS}.trial:run", limits) as job:
            new = run_job(replace(job, arguments={"episodes": episodes}))
        if "policies" not in new:
            return CheckedRun(command.text, [_trial(command, new)])
        next(steps)
        with script_job(command, f"{_JOBS}.old_run:run", limits, legacy) as job:
            for path, data in {} if legacy else originals_under(command.project).items():
                copy = Path(job.copy, path.relative_to(command.project))
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.unlink(missing_ok=True)  # It may be a link.
                copy.write_bytes(data)
            arguments = {"new": new, "folder": folder}
            old = run_job(replace(job, arguments=arguments, is_legacy=True, python=legacy_python))
        next(steps)
        recorded = {x: own for x, own in old.get("policies", {}).items() if "recording" in own}
        comparable = {x: own for x, own in recorded.items() if new["policies"][x]["is_port"]}
        with script_job(command, f"{_JOBS}.new_run:run", limits) as job:
            files = {"policies": comparable, "episodes": episodes, "new": new}
            compared = run_job(replace(job, arguments=files)) if comparable else {}
        next(steps, None)
    verdicts = dict(_verdicts(command, new, old, compared))
    parts, unused = _others(command, targets, new, compared, verdicts, job.copy)
    checks = [_settings(old, new, legacy_python), _update(old, compared), _trial(command, new)]
    return CheckedRun(command.text, checks, [*verdicts.values(), *parts], unused)


def _verdicts(
    command: Command, new: dict[str, Any], old: dict[str, Any], compared: dict[str, Any]
) -> Iterator[tuple[str, Verdict]]:
    policies, then = new["policies"], old.get("policies", {})
    for name, policy in policies.items():
        own = then.get(name) or {"error": old.get("error")}
        if policy["is_scripted"] or "like" in own:
            continue
        alike = [name, *(other for other in then if then[other].get("like") == name)]
        label = policy["name"] + f" for {', '.join(alike)}" * (list(policies) != ["default_policy"])
        path = command.project / (policy["class"][0] or command.file)
        result = compared.get("models", {}).get(name) or {"error": compared.get("error")}
        if not policy["is_port"]:
            reason = "it is not a port, so it has other layers than the old model"
            yield name, Verdict(path, label, NOT_CHECKED, [reason])
        elif "error" in own:
            yield name, Verdict(path, label, NOT_CHECKED, [f"legacy side: {own['error']}"])
        else:
            verdict = verdict_on(path, label, result | {"model_config": own["model_config"]})
            if own["class"] != policy["name"].rpartition(".")[2]:
                verdict.notes.append(f"On the old stack this policy had the class {own['class']}.")
            if stopped := old.get("stopped"):
                verdict.notes.append(
                    "The old class got the new run's model config, since the original script "
                    f"stopped early: {stopped['error']}"
                )
            yield name, verdict


def _others(
    command: Command,
    targets: Sequence[Target],
    new: dict[str, Any],
    compared: dict[str, Any],
    verdicts: dict[str, Verdict],
    copy: str,
) -> tuple[list[Verdict], list[str]]:
    """Of the project's classes that no policy has: those that ran inside one, and the rest."""
    own = {(file, qualname) for file, _, qualname in (x["class"] for x in new["policies"].values())}
    parts, unused = [], []
    for target in targets:
        file = target.path.relative_to(command.project)
        if target.qualname == BUILT_IN or (str(file), target.qualname) in own:
            continue
        key, models = [str(Path(copy, file)), target.qualname], compared.get("models", {})
        hosts = [
            verdicts[name] for name, result in models.items() if key in result.get("parts", ())
        ]
        verdict = Verdict(
            target.path, target.qualname, NOT_CHECKED, ["the model around it differs"]
        )
        if hosts:
            parts.append(through_others(verdict, hosts, "Checked as a part of"))
        else:
            unused.append(target.qualname)
    return parts, unused


def _settings(old: dict[str, Any], new: dict[str, Any], legacy_python: str | None) -> Check:
    if not legacy_python:
        return Check("settings", SKIPPED, notes=[_NEEDS_OLD_RAY])
    if "values" not in old:
        why = old.get("stopped", old)["error"]
        return Check("settings", NOT_CHECKED, [f"the original script: {why}"])
    differences, count = compare_runs(old, new)
    notes = [f"{count} settings against Ray {old['ray']}"]
    if unknown := new["mapping"].keys() ^ old["mapping"].keys():
        notes.append(
            f"The policies of {sorted(unknown)} need a real episode, and were not compared."
        )
    return Check("settings", DIFFERENT if differences else EQUIVALENT, differences, notes)


def _update(old: dict[str, Any], compared: dict[str, Any]) -> Check:
    differences, errors, notes, count = [], [], [], 0
    for name, own in old.get("policies", {}).items():
        prefix = f"{name}: " * (name != "default_policy")
        found = compared.get("updates", {}).get(name, {})
        if why := own.get("update_skipped") or found.get("skipped"):
            notes.append(prefix + why)
        elif why := own.get("update_error") or found.get("error"):
            errors.append(prefix + why)
        elif found:
            count += 1
            differences += [prefix + difference for difference in found["differences"]]
            what = f"{', '.join(found['terms'])} and gradient on {found['steps']} steps"
            notes.append(f"{prefix}{what}; {found['angle']:.2f} degrees apart")
            if added := found["postprocessed"]:
                notes.append(f"{prefix}after post-processing, also {', '.join(added)}")
    status = (
        DIFFERENT if differences else NOT_CHECKED if errors else EQUIVALENT if count else SKIPPED
    )
    notes = notes or ["It needs a trained model that is equivalent."] * (status == SKIPPED)
    return Check("update", status, [*differences, *errors], notes)


def _trial(command: Command, new: dict[str, Any]) -> Check:
    if "error" not in new:
        notes = [
            f"{new['algorithm']} trained on {new['steps']} steps, and was saved, loaded and played"
        ]
        return Check("trial", PASSED, notes=notes)
    frames = [(command.project / file, line, code) for file, line, code in new.get("frames", ())]
    reasons = [f"while {new['stage']}: {new['error']}" if "stage" in new else new["error"]]
    reasons += [f"{shown(path)}:{line}: {code}" for path, line, code in frames[-1:]]
    name, status = ("trial", FAILED) if new.get("is_reached") else ("script", NOT_CHECKED)
    return Check(name, status, reasons, _explanations(command, frames) if "frames" in new else [])


def _explanations(command: Command, frames: list[tuple[Path, int, str]]) -> list[str]:
    """The findings on the lines that the error passed, or else those that stop training."""
    findings = plan_migration([command.project]).with_lines_before().findings
    findings = [finding for finding in findings if finding.rule.level is Level.MANUAL]
    on_the_way = [f for place in frames[::-1] for f in findings if (f.path, f.line) == place[:2]]
    in_its_files = [f for f in findings if not f.rule.silent and f.path in {x[0] for x in frames}]
    words = "Explained by" if on_the_way else "Perhaps because of"
    return [
        f"{words} {shown(f.path)}:{f.line}: {f.code} {f.message}. {f.rule.fix}"
        for f in (on_the_way[:1] or in_its_files[:3])
    ]
