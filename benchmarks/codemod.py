"""Times `migrate --check` on large trees, against parsing the same files with `ast`.

    python benchmarks/codemod.py [--rounds 3]

The filler is the source of the installed Ray, outside RLlib's own models. Each 100,000 lines get 20
files with a legacy model.
"""

import argparse
import ast
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = sorted((Path(__file__).parents[1] / "examples/legacy_project/models").glob("*.py"))
LINES, MODEL_FILES = 100_000, 20


def filler() -> list[tuple[Path, str]]:
    ray = Path(importlib.util.find_spec("ray").origin).parent
    files, lines = [], 0
    for path in sorted(p for part in ("tune", "train", "data") for p in (ray / part).rglob("*.py")):
        text = path.read_text(encoding="utf-8")
        if "rllib" not in text and lines < LINES:
            files.append((path.relative_to(ray), text))
            lines += text.count("\n")
    return files


def make_tree(root: Path, copies: int) -> None:
    files = filler()
    for copy in range(copies):
        for name, text in files:
            path = root / f"part_{copy}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        for number in range(MODEL_FILES):
            shutil.copy(MODELS[number % len(MODELS)], root / f"part_{copy}" / f"net_{number}.py")


def parse_seconds(root: Path) -> float:
    sources = [path.read_bytes() for path in root.rglob("*.py")]
    start = time.process_time()
    for source in sources:
        ast.parse(source)
    return time.process_time() - start


def migrate_cost(root: Path, models: int) -> tuple[float, float]:
    """CPU-seconds with start-up, and peak megabytes."""
    command = [sys.executable, "-m", "migrate", str(root), "--check"]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    report = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    if f"{models} classes to port" not in report:
        sys.exit(f"migrate did not port the {models} models:\n{report}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print("| Lines | Model files | `ast.parse` | `migrate --check` | Ratio | Peak memory |")
    print("|---|---|---|---|---|---|")
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            root, models = Path(folder), copies * MODEL_FILES
            make_tree(root, copies)
            lines = sum(path.read_bytes().count(b"\n") for path in root.rglob("*.py"))
            runs = [(parse_seconds(root), *migrate_cost(root, models)) for _ in range(rounds)]
        parse, whole, memory = map(statistics.median, zip(*runs, strict=True))
        ratio = statistics.median(run[1] / run[0] for run in runs)
        cells = f"{parse:.2f} s | {whole:.1f} s | {ratio:.1f} | {memory:.0f} MB"
        print(f"| {lines:,} | {models} | {cells} |")


if __name__ == "__main__":
    main()
