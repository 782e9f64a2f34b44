"""Follow the guides on installs from a wheel and from a git URL. `make installs` runs this.

Both are made from the last commit, in a temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import manual

EXTRAS = "[onnx,torch]"
TORCH = "torch==2.13.0"  # that of `make test-torch`


def installed(way, folder):
    """The Python of a new environment that has the package."""
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    python = folder / "venv" / "bin" / "python"
    url = f"git+file://localhost{quote(str(manual.ROOT))}"  # older pips want a host

    def pip(*words):
        subprocess.run([python, "-m", "pip", "-qq", *words], cwd=folder, check=True)

    if way == "wheel":
        pip("wheel", "--no-deps", url)
        pip("install", f"{next(folder.glob('*.whl'))}{EXTRAS}", TORCH)
    else:
        pip("install", f"metaschedule{EXTRAS} @ {url}", TORCH)
    return python


def follow_guides(way):
    """Whether all of them work."""
    faults = []
    with tempfile.TemporaryDirectory() as folder:
        python = installed(way, Path(folder))
        environment = os.environ | {"XDG_CACHE_HOME": f"{folder}/cache", "PYTHONPATH": ""}
        for page in manual.GUIDES:
            (empty := Path(folder, page.stem)).mkdir()
            began = time.monotonic()
            faults.append(manual.run(page.read_text(), empty, python, environment))
            seconds = time.monotonic() - began
            print(f"{way}: {page.name} in {seconds:.0f} s: {faults[-1] or 'works'}", flush=True)
    return not any(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("wheel", "git"))
    only = parser.parse_args().only
    results = [follow_guides(way) for way in ([only] if only else ["wheel", "git"])]
    sys.exit(not all(results))
