"""Named sets of settings that reproduce a publication's way of training."""

from typing import Any

DEFAULT_PROTOCOL = "sagnet-paper"

# What each changes from the defaults in `settings`.
PROTOCOLS: dict[str, dict[str, Any]] = {"sagnet-paper": {}}
