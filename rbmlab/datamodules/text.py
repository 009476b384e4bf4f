"""The data module for users' documents."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd
import regex

from rbmlab.data.encoder import Encoder
from rbmlab.data.labels import check_labels, take_label
from rbmlab.data.names import Choice, listed
from rbmlab.data.readers.formats import naming
from rbmlab.data.readers.options import Expected
from rbmlab.data.rows import Examples
from rbmlab.data.sources import text_columns, texts_in
from rbmlab.data.words import Documents, Tokens, Words
from rbmlab.datamodules.files import FromFiles, require_names
from rbmlab.errors import require, require_positive, some
from rbmlab.notices import warn

_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


@dataclass(eq=False, kw_only=True)
class Text(FromFiles):
    """Your own documents: a column of a table, one a line, a folder a class, or a bag of words."""

    text: Choice = None
    """The column that holds the text, by name or position; or several, which are joined."""
    vocabulary: int | None = 2000
    """The number of words to keep, chosen on training rows; null keeps them all."""
    select: Literal["frequency", "information_gain"] = "frequency"
    """How words are ranked."""
    log_counts: bool = True
    """Use round(log(1 + n)) in place of a word's count n."""
    stop_words: bool = True
    """Drop the commonest English words."""
    ngrams: int | None = None
    """Count runs of this many characters in place of words, for scripts without spaces."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_names(text=self.text)

    @property
    def _tokens(self) -> Tokens:
        require_positive(ngrams=self.ngrams)
        return Tokens(self.stop_words, self.ngrams)

    def read(self) -> Examples:
        source = self.training_source()
        with naming(source):
            names = [*listed(self.label), *listed(self.text), *listed(self.weight)]
            opened = self.open_training(Expected(True, label=self.label, names=names))
            markers = self.markers or []
            examples = take_label(opened, self.label, markers)
            check_labels(examples)
            inputs, examples.source["missing"] = examples.inputs, markers
            is_table = isinstance(inputs, pd.DataFrame)
            require(is_table or self.weight is None, "It has no columns for data.weight.")
            weights = self.weights_in(opened.inputs)
            if is_table:
                names = text_columns(inputs if self.text is None else opened.inputs, self.text)
                both = [name for name in names if name not in inputs]
                require(not both, f"The column {some(both)} cannot be both the text and the label.")
                examples.source["text"] = names[0] if len(names) == 1 else names
                inputs = texts_in(inputs, names)
            else:
                require(
                    self.text is None or isinstance(source, Examples),
                    "It has no columns for data.text. For a table, set --data.separator.",
                )
                if (
                    examples.labels is None
                    and isinstance(inputs, list)
                    and not isinstance(source, Examples)
                ):
                    inputs = [line for line in inputs if line.strip()]
            if isinstance(inputs, list):
                self._warn_if_unspaced(" ".join(text[:200] for text in inputs[:200]))
                inputs = Documents.from_texts(inputs, self._tokens)
            elif not isinstance(inputs, Documents):
                inputs = Documents.from_counts(inputs)
            return Examples(inputs, examples.labels, examples.source, weights)

    def _warn_if_unspaced(self, start: str) -> None:
        if self.ngrams is None and len(_UNSPACED.findall(start)) > 0.4 * len(
            start
        ) > 2 * start.count(" "):
            warn(
                "The text is written without spaces, so whole phrases count as words. Set "
                "data.ngrams to 2."
            )

    def fit_encoder(self, examples: Examples) -> Encoder:
        return Words.fit(examples, self.vocabulary, self.select, self.log_counts, self._tokens)
