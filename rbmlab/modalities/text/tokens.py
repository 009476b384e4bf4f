"""How text becomes tokens, and which tokens are stop words."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse

import regex

from rbmlab import private

_SCRIPTS = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = regex.compile(rf"((?:(?=\w)[{_SCRIPTS}])+)")
# Unlike `re`, `regex` counts combining marks as part of a word, as Indic scripts need.
_RUNS, _WORDS = regex.compile(r"\w+"), regex.compile(r"\w\w+")
_ASCII_WORDS = re.compile(r"\w\w+", re.ASCII)
_LINK = regex.compile(r"(?<![a-z])(?:https?://|www\.)[!-~]+")

CONTRACTIONS = "aren couldn didn doesn don hadn hasn isn ll shouldn ve wasn weren wouldn".split()  # noqa: SIM905
"""What is left of English contractions, which scikit-learn's stop words lack."""


@dataclass(frozen=True)
class Tokens:
    """How text becomes tokens: words of two or more characters, or character n-grams.

    With `pairs`, what is written in a script without spaces gives its pairs of characters.
    Without `links`, web addresses give no words.
    """

    stop_words: bool = True
    ngrams: int | None = None
    strip: bool = False
    pairs: bool = False
    links: bool = True

    def __call__(self, text: str) -> list[str]:
        text = _normalised(strip_post(text) if self.strip else text)
        if self.ngrams:
            return _ngrams(_RUNS.findall(text), self.ngrams)
        if not self.links and ("http" in text or "www." in text):
            text = _LINK.sub(" ", text)
        if text.isascii():
            words = _ASCII_WORDS.findall(text)
        else:
            parts = UNSPACED.split(text) if self.pairs else [text]
            words = _WORDS.findall(" ".join(parts[::2])) + _ngrams(parts[1::2], 2)
        return [*filterfalse(_english().__contains__, words)] if self.stop_words else words

    def stopped(self, tokens: Iterable[str], stop_words: Iterable[str]) -> set[str]:
        """The tokens that come of the stop words, or hold a stop word of one unspaced character."""
        words = {_normalised(word) for word in stop_words}
        characters = {word for word in words if len(word) == 1 and UNSPACED.match(word)}
        words |= {*Tokens(stop_words=False, pairs=self.pairs)(" ".join(words))}
        return {token for token in tokens if _normalised(token) in words or characters & {*token}}


@cache
def _english() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS)


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def _ngrams(runs: list[str], n: int) -> list[str]:
    return [run[i : i + n] for run in runs for i in range(max(1, len(run) - n + 1))]


def strip_post(post: str) -> str:
    """A post without its header, its signature and its quotations, by scikit-learn's rules."""
    rules = private.newsgroup_rules()
    if regex.match(r"[\w-]+: ", post):
        post = rules.strip_newsgroup_header(post)
    return str(rules.strip_newsgroup_quoting(rules.strip_newsgroup_footer(post)))
