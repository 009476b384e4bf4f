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
SAMPLES = 1_000_000_000
SETTINGS = {"chains": 1_000_000, "steps": 10_000_000, "length": 1_000_000, "temperatures": 10_000}
SETTINGS |= {"snapshots": 1000}


def require_within(limit: int, count: int, what: str, cure: str = "") -> None:
    """Refuse a file that has `count` of something."""
    require(count <= limit, f"It has {count:,} {what}, and the limit is {limit:,}. {cure}".strip())


def require_at_most(**settings: float | None) -> None:
    """Refuse any setting that is above its limit, which goes by the last word of its name."""
    for name, value in settings.items():
        limit = SETTINGS[name.rpartition("_")[2]]
        require(value is None or value <= limit, f"{name} can be at most {limit:,}, not {value}.")
