"""Where users' own training and test rows are."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from rbmlab.data.module import DataModule
from rbmlab.errors import require, require_fraction
from rbmlab.io import hub


@dataclass(eq=False, kw_only=True)
class FromPaths(DataModule):
    """Rows from a path or, in Python, the rows themselves."""

    path: str | None = None
    """The file to train on."""
    test_path: str | None = None
    """The file to test on."""
    test_fraction: float | None = None
    """The share of the rows held out for testing; 0.2 by default, and none with `test_path`."""

    locations = ("path", "test_path")
    usual_test_share: ClassVar[float] = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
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
        if isinstance(self.test_path, str | os.PathLike) and not hub.is_dataset(self.test_path):
            found = Path(self.test_path).expanduser().exists()
            require(found, f"There is no file or folder {self.test_path} for data.test_path.")

    def test_share(self) -> float:
        if self.test_fraction is not None:
            return self.test_fraction
        return self.usual_test_share if self.test_path is None else 0.0

    def test_origin(self) -> str:
        source = self._test_file
        name = source if isinstance(source, str | os.PathLike) else "the rows in memory"
        if self.tests_on_held_out_rows:
            return f"held out of {name}"
        return f"from {'the test split of ' * (self.test_path is None)}{name}"

    @property
    def _test_file(self) -> str | None:
        return self.path if self.test_path is None else self.test_path
