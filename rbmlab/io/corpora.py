"""Lists of words, and the UCI bag-of-words format."""

import itertools
import re
from pathlib import Path

import numpy as np
import scipy.sparse

from rbmlab.errors import RbmlabError, counted, require, some
from rbmlab.io.arrays import require_sparse_fits
from rbmlab.io.documents import Documents
from rbmlab.io.text import OPENERS, lines_of
from rbmlab.warnings import warn


def read_word_list(path: Path) -> list[str]:
    """Words between spaces, commas or semicolons. `#` and Snowball's `|` begin a comment."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise RbmlabError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    lines = (re.split(r"[#|]", line)[0] for line in text.splitlines())
    words = re.findall(r"""[^\s,;"\[\]，、]+""", " ".join(lines))
    require(words, f"{path} lists no words.")
    return words


def vocabulary_of(path: Path) -> Path:
    """The file of words that goes with a docword file; for any other, `path` itself."""
    name = path.stem if path.suffix.lower() in OPENERS else path.name
    return path.with_name(name.replace("docword", "vocab")) if "docword" in name else path


def read_bag_of_words(path: Path, encoding: str | None) -> Documents:
    """docword.NAME.txt, with its words from vocab.NAME.txt if that is beside it."""
    lines = filter(None, map(str.strip, lines_of(path, encoding)))
    documents, words, entries = map(int, itertools.islice(lines, 3))
    require_sparse_fits(documents, words)
    try:
        rows, columns, counts = np.loadtxt(lines, ndmin=2, unpack=True)
        indices = rows.astype(np.int64) - 1, columns.astype(np.int64) - 1
        matrix = scipy.sparse.coo_array((counts, indices), shape=(documents, words))
    except RbmlabError:
        raise
    except ValueError as error:
        raise RbmlabError(
            f"After three lines of sizes, each must be `document word count`, from 1: {error}"
        ) from error
    require(
        len(counts) == entries,
        f"Its third line promises {counted(entries, 'entry', 'entries')}, "
        f"but it has {len(counts):,}.",
    )
    vocab_file = vocabulary_of(path)
    if vocab_file == path or not vocab_file.is_file():
        return Documents.from_counts(matrix)
    vocabulary = [word.strip() for word in lines_of(vocab_file, encoding) if word.strip()]
    distinct = len(set(vocabulary[:words]))
    require(
        distinct == words, f"{vocab_file} must list {words:,} distinct words, but has {distinct:,}."
    )
    if extra := vocabulary[words:]:
        warn(f"{vocab_file.name} goes on after word {words:,}; left out: {some(extra, 3)}.")
    return Documents.from_counts(matrix, vocabulary[:words])
