"""What a result says of the model that made it: how to load it again, and how to tell where another one differs."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

RESULT_FORMAT = 1  # of the JSON that `replay` reads


@dataclass(frozen=True)
class Recipe:
    """The arguments of `load` that decide the bits."""

    model: str = ""
    revision: str | None = None
    quantize: str | None = None
    kv_dtype: str = "float16"
    lora: str | None = None
    generation_config: bool = True


def short_hash(value: Any) -> str:
    """Enough to say what differs. Only the fingerprint proves that nothing does."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
