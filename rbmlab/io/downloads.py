"""The standard data sets' files: where they live, and fetching them."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pooch

from rbmlab.errors import RbmlabError
from rbmlab.files import lock, write_bytes
from rbmlab.progress import Bar

TIMEOUT_SECONDS = 20


def cache_folder() -> Path:
    """Where derived files go, and the standard data too unless RBMLAB_DATA is set."""
    return Path(pooch.os_cache("rbmlab"))


@dataclass(frozen=True)
class Download:
    """A data set's folder name, and each file's SHA-256 and addresses, best first."""

    folder: str
    files: dict[str, tuple[str, list[str]]]

    @classmethod
    def mirrored(cls, folder: str, mirrors: list[str], checksums: dict[str, str]) -> "Download":
        files = {name: (sha, [m + name for m in mirrors]) for name, sha in checksums.items()}
        return cls(folder, files)

    def under(self, root: str | None) -> Path:
        base = root or os.environ.get("RBMLAB_DATA") or cache_folder()
        return Path(base).expanduser() / self.folder

    def fetch(self, root: str | None) -> Path:
        """The folder with every file in it.

        Checksums guard downloads only: a file that is already in place is taken as it is.
        """
        folder = self.under(root)
        if self._missing(folder):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                # Of several processes that start together, the first downloads and the rest wait.
                with lock(folder / ".lock"):
                    for name in self._missing(folder):
                        self._download(name, folder)
            except OSError as error:
                raise self._failure(folder, [f"{folder}: {error.strerror}"]) from error
        return folder

    def _missing(self, folder: Path) -> list[str]:
        return [name for name in self.files if not (folder / name).is_file()]

    def _download(self, name: str, folder: Path) -> None:
        checksum, urls = self.files[name]
        pooch.get_logger().setLevel(logging.WARNING)
        failures = []
        for url in urls:
            logging.getLogger("rbmlab").info("Downloading %s", url)
            try:
                # pooch makes its files private, so what it fetched is written again.
                with TemporaryDirectory() as scratch, _Counter(f"Downloading {name}") as bar:
                    downloader = pooch.HTTPDownloader(bar, timeout=TIMEOUT_SECONDS)
                    pooch.retrieve(url, f"sha256:{checksum}", name, scratch, downloader=downloader)
                    content = Path(scratch, name).read_bytes()
            except ValueError:
                failures.append(f"{url}: wrong checksum")
            except OSError as error:
                failures.append(f"{url}: {_cause(error)}")
            else:
                return write_bytes(folder / name, content)
        raise self._failure(folder, failures)

    def _failure(self, folder: Path, failures: list[str]) -> RbmlabError:
        wanted = "".join(f"\n  {n}  ({self.files[n][1][0]})" for n in self._missing(folder))
        return RbmlabError(
            f"Could not download {self.folder} ({'; '.join(failures)}).\n"
            f"Put these files in {folder}, or set RBMLAB_DATA to a folder that holds them "
            f"under {self.folder}/:{wanted}"
        )


class _Counter(Bar):
    """The bar as pooch calls it, with the bytes of each chunk."""

    total = 0
    reset = close = Bar.__exit__

    def update(self, count: int) -> None:  # type: ignore[override]
        super().update((self.done or 0) + count / self.total if self.total else None)


def _cause(error: OSError) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code} {response.reason}"
    return error.strerror or type(error).__name__


def damaged(path: Path, cause: object) -> RbmlabError:
    return RbmlabError(
        f"{path} is damaged ({cause}). Replace it, or delete it to download it again."
    )
