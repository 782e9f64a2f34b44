"""Run a script on a machine that reaches no package index, and lacks this package.

    python experiments/gpu/offline.py download WHEELS [NAME ...]     where an index can be reached
    python experiments/gpu/offline.py run WHEELS SCRIPT [ARGUMENT ...]

`run` installs the wheels and this checkout into a temporary folder, and changes nothing else.
The machine must have pip, setuptools and the larger dependencies, as one set up for PyTorch does.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
CARRIED = ("xgboost-cpu", "filelock", "jinja2")
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64")


def pip(*arguments):
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments]
    if subprocess.run(command).returncode:
        sys.exit(f"pip {arguments[0]} has failed.")


def download(wheels, names, python):
    needed = [each for each in PROJECT["project"]["dependencies"] if each.startswith(CARRIED)]
    where = [f"--python-version={python}", *(f"--platform={each}" for each in PLATFORMS)]
    pip("download", "--no-deps", "--only-binary=:all:", *where, f"--dest={wheels}", *needed, *names)


def run(wheels, command):
    if not (carried := sorted(wheels.glob("*.whl"))):
        sys.exit(f"{wheels} has no wheels. Fill it with: {sys.argv[0]} download {wheels}")
    with tempfile.TemporaryDirectory() as folder:
        source, site = Path(folder, "source"), Path(folder, "site")
        # A copy, since setuptools builds beside the source and keeps files of earlier builds.
        for package in PROJECT["tool"]["setuptools"]["packages"]["find"]["include"]:
            shutil.copytree(ROOT / package.rstrip("*"), source / package.rstrip("*"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, source)
        options = "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"
        pip("install", *options, f"--target={site}", *carried, source)
        path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
        return subprocess.run([sys.executable, *command], env=environment).returncode


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--python", default="3.12", help="the version to download for")
    parser.add_argument("action", choices=("download", "run"))
    parser.add_argument("wheels", type=Path)
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if args.action == "download":
        download(args.wheels, args.rest, args.python)
    elif args.rest:
        sys.exit(run(args.wheels, args.rest))
    else:
        parser.error("name a script to run")


if __name__ == "__main__":
    main()
