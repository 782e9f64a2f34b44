"""Keys for data."""

import hashlib
import json
from typing import Any


def digest(data: Any) -> str:
    """A key for JSON data that is the same in every process and release."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]
