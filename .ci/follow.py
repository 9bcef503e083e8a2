"""Follows pages of the docs as a reader would, each in an empty folder, with this Python.

Usage: python .ci/follow.py PAGE...

It saves each block that begins with "# Save as", and runs each command of a console block.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def follow(page: Path, folder: str) -> None:
    for language, text in _BLOCK.findall(page.read_text("utf-8")):
        if name := re.match(r"# Save as (\S+)", text):
            Path(folder, name[1]).write_text(text, "utf-8")
        for command in re.findall(r"^\$ (.*)", text * (language == "console"), re.MULTILINE):
            print(f"$ {command}", flush=True)
            done = subprocess.run(shlex.split(command), cwd=folder, stderr=subprocess.PIPE)
            if done.returncode:
                sys.exit(done.stderr.decode(errors="replace") + f"\n{page}: `{command}` failed.")


if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "loopback.py"))
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    for given in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as empty:
            follow(Path(given), empty)
