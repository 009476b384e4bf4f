"""Counting the held-out rows that the model also sees in training."""

import logging
from contextlib import suppress

import numpy as np

from rbmlab.data.groups import digests
from rbmlab.data.prepare import Data
from rbmlab.data.rows import Rows
from rbmlab.errors import RbmlabError, counted
from rbmlab.warnings import warn, withheld

MANY = 0.05
"""Repeats above this share of the rows, and one more, get a warning. Fewer are only counted."""


def report_repeats(data: Data, rows: Rows, role: str) -> None:
    """For a file of test rows, and for an earlier release's split. Ours keeps copies together."""
    seen, is_ours = 0, role != "test" or data.tests_on_held_out_rows
    # Rows that share their bins need not be copies.
    if data.is_standard or data.schema.encoder.is_binned or (is_ours and not data.is_legacy):
        return
    # A model can be tested on another file when its training file has gone.
    with withheld(), suppress(RbmlabError, OSError):
        seen = int(np.isin(digests(rows), digests(data.train)).sum())
    found = f"{seen:,} of the {counted(len(rows), f'{role} row')}"
    found += f" {'repeats' if seen == 1 else 'repeat'} a training row"
    if seen > 1 + MANY * len(rows):
        warn(
            f"{found}, so figures on them may be too good. If they are copies, and not just alike "
            "in what the model sees, remove them."
        )
    elif seen:
        logging.getLogger("rbmlab").info("%s.", found)
