"""Folders of images or texts, with one folder for each class."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from rbmlab.errors import RbmlabError, require
from rbmlab.io.examples import Array, Examples, SourceFacts, open_text
from rbmlab.io.frames import first_cells
from rbmlab.memory import require_memory
from rbmlab.warnings import warn_of

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
LARGEST_SIDE = 64


def files_in(folder: Path) -> list[Path]:
    def visible(path: Path) -> bool:
        parts = path.relative_to(folder).parts
        return not any(
            p.startswith((".", "__MACOSX")) or p in ("Thumbs.db", "desktop.ini") for p in parts
        )

    files = sorted(path for path in folder.rglob("*") if path.is_file() and visible(path))
    require(files, "The folder has no files.")
    return files


def _labelled_by_folder(inputs: object, folder: Path, files: list[Path]) -> Examples:
    labels = [None if path.parent == folder else path.parent.name for path in files]
    names = [path.relative_to(folder).as_posix() for path in files]
    return Examples(inputs, labels, SourceFacts(files=names))


def read_text_folder(folder: Path, encoding: str | None) -> Examples:
    files, texts = files_in(folder), []
    for path in files:
        with open_text(path, encoding) as file:
            texts.append(file.read())
    return _labelled_by_folder(texts, folder, files)


def read_images(path: Path, shape: Sequence[int] | None) -> Examples:
    """The images in a folder, or one image."""
    folder, files = (path, files_in(path)) if path.is_dir() else (path.parent, [path])
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    require(images, "The folder has no images. For a folder of documents, use the data `text`.")
    others = [file.name for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]
    nouns = "file that is no image", "files that are not images"
    warn_of(len(others), nouns, "Left out {count}: {examples}.", others)
    return _labelled_by_folder(stack_images(images, shape), folder, images)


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
    for number, image in enumerate(images):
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
