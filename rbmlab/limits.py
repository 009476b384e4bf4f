"""The fixed limits on input, which docs/data.md lists. Memory sets others."""

from rbmlab.errors import require

LINE = 2**27
"""Bytes of a line, of a CSV's row, or of a FASTA's record."""
NESTING = 100
SHEET_CELLS = 100_000_000
COLUMNS = 1_000_000
FEATURES = 10_000_000
SPARSE_ROWS = 100_000_000
SITES = 50_000
CHAINS = 1_000_000
STEPS = 10_000_000
LENGTH = 1_000_000


def require_within(limit: int, count: int, what: str, cure: str = "") -> None:
    """Refuse a file that has `count` of something."""
    require(count <= limit, f"It has {count:,} {what}, and the limit is {limit:,}. {cure}".strip())


def require_at_most(limit: int, **settings: float | None) -> None:
    """Refuse any setting that is given and is above the limit."""
    for name, value in settings.items():
        require(value is None or value <= limit, f"{name} can be at most {limit:,}, not {value}.")
