"""Where OpenAI's defaults are not the Python API's."""

from samebits.api.options import GreedyDefaults
from samebits.api.runtime import Runtime


def default_temperature(runtime: Runtime) -> float:
    """The checkpoint's, else 1. A fingerprint does not tell a stated 0 from none, so this is compared beside it."""
    return 0.0 if isinstance(runtime.defaults, GreedyDefaults) else runtime.defaults.temperature or 1.0
