"""What the data modules for users' own files share."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rbmlab.data.module import DataModule
from rbmlab.data.readers.formats import naming
from rbmlab.data.readers.frames import HUB_PREFIX
from rbmlab.data.readers.options import FileOptions
from rbmlab.data.rows import Examples, Rows
from rbmlab.data.sources import read_like
from rbmlab.errors import require, require_fraction


@dataclass(eq=False, kw_only=True)
class FromFiles(FileOptions, DataModule):
    """Rows from a path, or in Python from a DataFrame, an array or a `datasets.Dataset`."""

    path: str | None = None
    """The file or folder to train on, or `hf:NAME` for a Hugging Face data set."""
    label: str | int | None = None
    """The label's column, by name or by position from 0 (-1 is the last)."""
    test_path: str | None = None
    """The file or folder to test on."""
    test_fraction: float | None = None
    """The share of the rows held out for testing; 0.2 by default, and none with `test_path`."""

    locations = ("path", "test_path")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_options()
        require_fraction(test_fraction=self.test_fraction)

    @property
    def has_training_rows(self) -> bool:
        return self.path is not None

    @property
    def tests_on_held_out_rows(self) -> bool:
        return self.test_path is None

    def training_source(self) -> Any:
        require(
            self.has_training_rows,
            "Name the data with --data.path."
            if self.stored is None
            else (
                "This model was fitted in memory. Give --data.test_path, or "
                "--data.path to train on."
            ),
        )
        return self.path

    def prepare_data(self) -> None:
        """Say before training, and not hours later, that the test file is not there."""
        if isinstance(self.test_path, str) and not self.test_path.startswith(HUB_PREFIX):
            found = Path(self.test_path).expanduser().exists()
            require(found, f"There is no file or folder {self.test_path} for data.test_path.")

    def test_share(self) -> float:
        if self.test_fraction is not None:
            return self.test_fraction
        return 0.2 if self.test_path is None else 0.0

    @cached_property
    def test(self) -> Rows:
        if self.test_path is None:
            return self.schema.encode(self.examples.take(self.split.test))
        # A model fitted in memory may not know which column is the label.
        source = {"label": self.label} | self.schema.source
        examples: Examples = read_like(replace(self.schema, source=source), self.test_path, self)
        with naming(self.test_path):
            return self.schema.encode(examples)
