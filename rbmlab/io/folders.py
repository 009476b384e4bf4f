"""Folders of images or texts, with one folder for each class."""

import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from rbmlab import limits
from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.examples import Array, Examples, Expected, SourceFacts
from rbmlab.io.frames import first_cells
from rbmlab.io.text import start_of
from rbmlab.memory import require_memory, require_room
from rbmlab.progress import track
from rbmlab.warnings import warn_of

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
LARGEST_SIDE = 64


_SPLITS = {"train", "training", "test", "testing", "validation", "valid", "val", "dev"}


def files_in(folder: Path, expected: Expected) -> list[Path]:
    """All but the hidden ones, also behind links."""
    files, seen = list[Path](), dict[Path, str]()
    for root, folders, names in os.walk(folder, onerror=_fail, followlinks=expected.reads_whole):
        first = seen.setdefault(Path(root).resolve(), root)
        require(first == root, f"{first} and {root} are one folder, whose files would count twice.")
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        junk = "Thumbs.db", "desktop.ini"
        files += [Path(root, n) for n in names if not n.startswith(".") and n not in junk]
    broken = [str(file) for file in files if not file.exists() and expected.reads_whole]
    require(not broken, f"The link {some(broken, 3)} leads nowhere.")
    require(files := sorted(filter(Path.is_file, files)), "The folder has no files.")
    return files


def _fail(error: OSError) -> None:
    raise RbmlabError(f"{error.filename} cannot be read: {error.strerror}.") from error


def require_one_split(names: Iterable[str], *, is_partitioned: bool = False) -> None:
    """A partition such as `mode=train` is a split only beside a test part."""
    splits = {frozenset(re.findall("[a-z]+", name.lower())) & _SPLITS for name in names}
    trains = [words for words in splits if words & {"train", "training"}]
    require(
        len(splits) == 1 or not trains or (is_partitioned and not any(splits - {*trains})),
        "It holds both training and test parts. Name one split's file or folder, and give the "
        "other as --data.test_path.",
    )


def require_one_split_of_classes(files: Sequence[str]) -> None:
    """One class among others may be called `train`."""
    folders = {Path(file).parent for file in files}
    are_splits = all(folder.name.lower() in _SPLITS for folder in folders)
    require_one_split(str(folder if are_splits else folder.parent) for folder in folders)


def _labelled_by_folder(inputs: object, folder: Path, files: list[Path]) -> Examples:
    labels = [None if path.parent == folder else path.parent.name for path in files]
    names = [path.relative_to(folder).as_posix() for path in files]
    return Examples(inputs, labels, SourceFacts(files=names))


def read_text_folder(folder: Path, encoding: str | None, expected: Expected) -> Examples:
    files, texts = files_in(folder, expected), list[str]()
    require_room(8 * sum(file.stat().st_size for file in files), "Reading it needs about", "")
    for path in track(files, "Reading"):
        texts.append(start_of(path, encoding, limits.LINE + 1))
        require(len(texts[-1]) <= limits.LINE, f"{path} is longer than a document may be.")
    return _labelled_by_folder(texts, folder, files)


def read_images(path: Path, expected: Expected) -> Examples:
    """The images in a folder, or one image."""
    folder, files = (path, files_in(path, expected)) if path.is_dir() else (path.parent, [path])
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    require(images, "The folder has no images. For a folder of documents, use the data `text`.")
    others = [file.name for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]
    nouns = "file that is no image", "files that are not images"
    warn_of(len(others), nouns, "Left out {count}: {examples}.", others)
    return _labelled_by_folder(stack_images(images, expected.image_shape), folder, images)


def stack_images(images: Sequence[Any], shape: Sequence[int] | None) -> Array:
    """Bytes shaped [images, height, width], with 3 channels more unless every image is grey.

    `shape` is (height, width), or the shape of the training images with `None` for no channels.
    By default images take the size of the first, shrunk to at most `LARGEST_SIDE` a side.
    """
    if shape is None:
        first = _rgb(images[0], 0)
        first.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
        shape = first.height, first.width
    height, width, *channels = shape
    require_memory(len(images), height * width * 3, 5)
    stack = np.empty((len(images), height, width, 3), np.uint8)
    for number, image in enumerate(track(images, "Reading")):
        resized = _rgb(image, number).resize((width, height))
        stack[number] = np.atleast_3d(
            np.asarray(resized.convert("L" if channels == [None] else "RGB"))
        )
    grey = channels != [3] and (stack == stack[..., :1]).all()
    return stack[..., 0].copy() if grey else stack


def _open_image(source: Any) -> Image.Image:
    """An image from its path, from a file's bytes, or from a cell of a Hugging Face data set."""
    if isinstance(source, dict):
        source = source.get("bytes") or Path(source.get("path") or "")
    if isinstance(source, bytes | Path):
        return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
    if not isinstance(source, Image.Image):
        raise OSError("the cell is empty")
    return source


def is_image(cell: Any) -> bool:
    if isinstance(cell, dict) and {*cell} != {"bytes", "path"}:
        return False
    try:
        return bool(_open_image(cell))
    except OSError:
        return False


def _rgb(content: Any, number: int) -> Image.Image:
    source = content if isinstance(content, Path) else f"The image of row {number + 1:,}"
    try:
        image = ImageOps.exif_transpose(_open_image(content))
        require(not image.mode.startswith(("I", "F")), f"{source} has more than 8 bits a value.")
        # What is transparent shows as white, as it does in a viewer.
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise RbmlabError(f"{source} is not a readable image: {error}") from error


def image_column(frame: pd.DataFrame) -> str | None:
    return next((name for name, cell in first_cells(frame).items() if is_image(cell)), None)
