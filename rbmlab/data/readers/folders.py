"""Folders of images or texts, with one folder for each class."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from rbmlab.data.encoder import require_memory
from rbmlab.data.readers.options import open_text
from rbmlab.data.rows import Array, Examples
from rbmlab.errors import RbmlabError, RbmlabWarning, require, some

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
LARGEST_SIDE = 64


def _files(folder: Path) -> list[Path]:
    def visible(path: Path) -> bool:
        parts = path.relative_to(folder).parts
        return not any(
            p.startswith((".", "__MACOSX")) or p in ("Thumbs.db", "desktop.ini") for p in parts
        )

    files = sorted(path for path in folder.rglob("*") if path.is_file() and visible(path))
    require(files, "The folder has no files.")
    return files


def _examples(inputs: object, folder: Path, files: list[Path]) -> Examples:
    labels = [None if path.parent == folder else path.parent.name for path in files]
    names = [path.relative_to(folder).as_posix() for path in files]
    return Examples(inputs, labels, {"files": names})


def read_text_folder(folder: Path, encoding: str) -> Examples:
    files, texts = _files(folder), []
    for path in files:
        with open_text(path, encoding) as file:
            texts.append(file.read())
    return _examples(texts, folder, files)


def read_images(path: Path, shape: Sequence[int] | None) -> Examples:
    """The images in a folder, or one image."""
    folder, files = (path, _files(path)) if path.is_dir() else (path.parent, [path])
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    require(images, "The folder has no images. For a folder of documents, use the data `text`.")
    if others := [file.name for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]:
        message = f"{len(others):,} files are not images, and are left out: {some(others, 3)}."
        warnings.warn(message, RbmlabWarning, stacklevel=2)
    return _examples(stack_images(images, shape), folder, images)


def stack_images(images: Sequence[Path | Image.Image], shape: Sequence[int] | None) -> Array:
    """Bytes shaped [images, height, width], with 3 channels more unless every image is grey.

    `shape` is (height, width), or the shape of the training images with `None` for no channels.
    By default images take the size of the first, shrunk to at most `LARGEST_SIDE` a side.
    """
    if shape is None:
        first = _rgb(images[0])
        first.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
        shape = first.height, first.width
    height, width, *channels = shape
    require_memory(len(images), height * width * 3, 5)
    stack = np.empty((len(images), height, width, 3), np.uint8)
    for number, image in enumerate(images):
        resized = _rgb(image).resize((width, height))
        stack[number] = np.atleast_3d(
            np.asarray(resized.convert("L" if channels == [None] else "RGB"))
        )
    grey = channels != [3] and (stack == stack[..., :1]).all()
    return stack[..., 0].copy() if grey else stack


def _rgb(source: Path | Image.Image) -> Image.Image:
    try:
        image = ImageOps.exif_transpose(Image.open(source) if isinstance(source, Path) else source)
        require(not image.mode.startswith(("I", "F")), f"{source} has more than 8 bits a value.")
        # What is transparent shows as white, as it does in a viewer.
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise RbmlabError(f"{source} is not a readable image: {error}") from error
