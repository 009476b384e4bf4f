"""20 Newsgroups, split by date."""

import hashlib
import io
import json
import tarfile
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import scipy.sparse

from rbmlab.config.changes import Until, setting
from rbmlab.data.downloaded import Downloaded
from rbmlab.data.encoder import Encoder
from rbmlab.data.prepare import Dataset
from rbmlab.errors import RbmlabError
from rbmlab.files import write_bytes
from rbmlab.io.documents import Documents, snippet_of
from rbmlab.io.downloads import Download, cache_folder, damaged
from rbmlab.io.examples import Array, Examples
from rbmlab.modalities.text.encoder import BagOfWordsEncoder
from rbmlab.modalities.text.tokens import Tokens

ARCHIVE = "20news-bydate.tar.gz"
CACHE_VERSION = 1


@dataclass(eq=False, kw_only=True)
class Newsgroups(Downloaded):
    """20 Newsgroups (Lang, Rennie) as bags of words, with later posts as the test."""

    vocabulary: int = setting(5000, Until.WEIGHTS)
    """The number of words to keep, chosen on training rows."""
    select: Literal["frequency", "information_gain"] = setting("information_gain", Until.WEIGHTS)
    """Which words are kept: the commonest, or those that say most about the class."""
    log_counts: bool = setting(True, Until.WEIGHTS)
    """Use round(log(1 + n)) in place of a word's count n."""
    strip: bool = False
    """Remove headers, signatures and quotations, by scikit-learn's rules."""

    source = Download(
        "20newsgroups",
        {
            ARCHIVE: (
                "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610",
                [
                    "https://ndownloader.figshare.com/files/5975967",
                    "http://qwone.com/~jason/20Newsgroups/20news-bydate.tar.gz",
                ],
            )
        },
    )

    @cached_property
    def _corpus(self) -> tuple[Examples, Array]:
        """Every post with all its words, and whether it is a test post."""
        archive = self.file(ARCHIVE)
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()[:16]
        cache = cache_folder() / "bags" / f"{digest}-{self.strip:d}-{CACHE_VERSION}.npz"
        try:
            content = cache.read_bytes()
        except OSError:
            content = b""
        if not zipfile.is_zipfile(io.BytesIO(content)):
            content = _count_words(archive, Tokens(strip=self.strip))
            with suppress(RbmlabError):  # the cache only saves time
                write_bytes(cache, content)
        with np.load(io.BytesIO(content)) as stored:
            metadata = json.loads(stored["about"].tobytes())
            csr_arrays = stored["data"], stored["indices"], stored["indptr"]
        groups, words = metadata["groups"], metadata["words"]
        counts = scipy.sparse.csr_array(csr_arrays, shape=(len(groups), len(words)))
        documents = Documents(counts, words, np.array(metadata["snippets"], dtype=object))
        return Examples(documents, groups), np.array(metadata["is_test"])

    def read(self) -> Examples:
        posts, is_test = self._corpus
        return posts.take(np.flatnonzero(~is_test))

    def read_test(self) -> Examples:
        posts, is_test = self._corpus
        return posts.take(np.flatnonzero(is_test))

    def fit_encoder(self, train: Examples, dataset: Dataset) -> Encoder:
        tokens = Tokens(strip=self.strip)
        return BagOfWordsEncoder.fit(train, self.vocabulary, self.select, self.log_counts, tokens)


def posts_in(archive: Path) -> dict[tuple[str, ...], str]:
    """Each post by its split's folder, its group and its file, in their order."""
    posts = {}
    try:
        with tarfile.open(archive, "r:gz") as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    posts[Path(member.name).parts[-3:]] = file.read().decode("latin-1")
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise damaged(archive, error) from error
    names = sorted(name for name in posts if len(name) == 3)
    if {name[0] for name in names} != {"20news-bydate-train", "20news-bydate-test"}:
        raise damaged(archive, "it must hold the folders 20news-bydate-train and -test")
    return {name: posts[name] for name in names}


def _count_words(archive: Path, tokens: Tokens) -> bytes:
    posts = posts_in(archive)
    documents = Documents.from_texts(list(posts.values()), tokens)
    metadata = {
        "words": documents.words,
        "snippets": [_snippet(post) for post in posts.values()],
        "groups": [group for _, group, _ in posts],
        "is_test": [folder.endswith("test") for folder, _, _ in posts],
    }
    counts, buffer = documents.counts, io.BytesIO()
    text = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
    np.savez(buffer, data=counts.data, indices=counts.indices, indptr=counts.indptr, about=text)
    return buffer.getvalue()


def _snippet(post: str) -> str:
    """The subject and the start of the body, which say more than the first lines of a header."""
    header, _, body = post.partition("\n\n")
    subjects = [line[9:] for line in header.splitlines() if line.startswith("Subject: ")]
    return snippet_of(" | ".join([*subjects[:1], body]))
