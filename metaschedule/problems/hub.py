"""The tables of Kernel Tuner's benchmark hub, fetched from their source on first use.

`hub.txt` has each file's name and SHA-256 digest.
"""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote

from metaschedule.core.errors import FormatError

SOURCE = (
    "https://raw.githubusercontent.com/AutoTuningAssociation/benchmark_hub/"
    "8eeb99e7179e6838af95d392ac6c60cebfd8c434/"
)
CACHE_VARIABLE = "METASCHEDULE_HUB"
_SUFFIX = ".json.gz"
_FOLDERS = {
    "convolution": "cachefiles/convolution_milo",
    "dedispersion": "cachefiles/dedispersion_milo",
    "gemm": "currently_unused/cachefiles/KernelTuner data/gemm",
    "pnpoly": "currently_unused/cachefiles/KernelTuner data/pnpoly",
}


def digests() -> dict[str, str]:
    """By the name of the table, which is its kernel's and then its device's."""
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    return {file.removesuffix(_SUFFIX): digest for file, digest in map(str.split, lines)}


def fetch(name: str) -> Path:
    """The table's file in the cache. It is downloaded unless it is there with the right digest."""
    import pooch

    kernel, _, device = name.partition("_")
    url = SOURCE + quote(f"{_FOLDERS[kernel]}/{device}{_SUFFIX}")
    cache = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("metaschedule") / "hub")
    try:
        return Path(pooch.retrieve(url, f"sha256:{digests()[name]}", name + _SUFFIX, cache))
    except (OSError, ValueError) as error:
        raise FormatError(
            f"cannot get the table {name} from {url}: {error!s:.300}. Without a network, copy that "
            f"file to {cache / (name + _SUFFIX)}, or name its folder in {CACHE_VARIABLE}."
        ) from None
