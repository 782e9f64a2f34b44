"""Run `make demo` and `make test` on other Pythons and dependencies. `make interpreters` runs this.

Every Python is conda-forge's, so this needs micromamba. pip installs the rest, as for a user.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = Path.home() / ".cache" / "metaschedule" / "interpreters"
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
LEGS = {
    "conda": "python=3.12",
    "oldest": "python=" + SETTINGS["project"]["requires-python"].removeprefix(">="),
    "newest": "python",
}
STEPS = ("demo", "test")
VERSIONS = """
import importlib.metadata as m, platform
print(platform.python_version(), *map(m.version, ("numpy", "llvmlite")))
"""


def lower_bounds():
    """pip's constraints for the oldest version of all that has a lower bound, extras included."""
    project = SETTINGS["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    bounds = [re.match(r"([\w.-]+)(?:\[.*\])?\s*>=\s*([\d.]+)", r) for g in groups for r in g]
    return sorted({f"{each[1]}=={each[2]}" for each in bounds if each})


def run_leg(name, steps, pytest_arguments):
    """A row of the summary."""
    folder = FOLDER / name
    python, venv = folder / "python" / "bin" / "python", folder / "venv"
    folder.mkdir(parents=True, exist_ok=True)
    variables = os.environ | {"PIP_ONLY_BINARY": ":all:"}
    if name == "oldest":
        (folder / "constraints.txt").write_text("\n".join(lower_bounds()))
        variables["PIP_CONSTRAINT"] = str(folder / "constraints.txt")
    else:
        variables |= {"PIP_UPGRADE": "1", "PIP_UPGRADE_STRATEGY": "eager"}

    def passes(*command):
        return subprocess.run(command, cwd=ROOT, env=variables).returncode == 0

    def make(*words):
        return passes("make", "--no-print-directory", f"PYTHON={python}", f"VENV={venv}", *words)

    print(f"\n== {name} ==", flush=True)
    started = time.monotonic()
    create = "micromamba create --yes --quiet --override-channels --channel conda-forge --prefix"
    # Always installed anew, since the environment may point to another checkout.
    installed = (
        python.exists() or passes(*create.split(), folder / "python", LEGS[name])
    ) and make("--assume-new=pyproject.toml", f"{venv}/.installed-dev")
    if installed:
        versions = subprocess.check_output([venv / "bin/python", "-c", VERSIONS], text=True).split()
        results = [make(step, f"PYTEST_ARGS={pytest_arguments}") for step in steps]
    else:
        versions, results = ["not installed", "", ""], [False] * len(steps)
    words = ["passed" if each else "FAILED" for each in results]
    return [name, *versions, *words, f"{time.monotonic() - started:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leg", action="append", choices=LEGS, help="only this one; may repeat")
    parser.add_argument("--only", choices=STEPS)
    parser.add_argument("--pytest", default="", metavar="ARGS", help="as in --pytest='-k export'")
    parser.add_argument("--fresh", action="store_true", help="make the environments again")
    args = parser.parse_args()
    if not shutil.which("micromamba"):
        parser.error("needs micromamba, to get conda-forge's Pythons")
    legs, steps = args.leg or list(LEGS), [args.only] if args.only else STEPS
    for name in legs if args.fresh else ():
        shutil.rmtree(FOLDER / name, ignore_errors=True)
    rows = [run_leg(name, steps, args.pytest) for name in legs]
    print()
    for row in (["Leg", "Python", "NumPy", "llvmlite", *steps, "Seconds"], *rows):
        print(*(f"{each:10}" for each in row))
    sys.exit(any("FAILED" in row for row in rows))


if __name__ == "__main__":
    main()
