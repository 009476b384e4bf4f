"""The base of the data modules of standard data sets."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from rbmlab.data.module import DataModule
from rbmlab.io.downloads import Download


@dataclass(eq=False, kw_only=True)
class Downloaded(DataModule):
    """A data set that is fetched on first use."""

    root: str | None = None
    """The parent of the data set's folder; by default RBMLAB_DATA, else the user's cache."""

    source: ClassVar[Download]
    locations = ("root",)
    is_standard = True

    def prepare_data(self) -> None:
        self.source.fetch(self.root)

    def source_files(self) -> list[Path]:
        return [self.source.under(self.root).absolute()]

    def file(self, name: str) -> Path:
        return self.source.fetch(self.root) / name
