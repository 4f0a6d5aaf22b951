"""Lists of names, as users give them."""

from collections.abc import Sequence


def listed(names: str | Sequence[str] | None) -> Sequence[str] | None:
    """Text is read as `A,B`, and not as a sequence of letters."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return names
