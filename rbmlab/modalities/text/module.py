"""The data module for users' documents."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from rbmlab.config.merging import Spec
from rbmlab.data.encoder import Encoder
from rbmlab.data.files import require_names
from rbmlab.data.labels import check_labels, take_label
from rbmlab.data.locations import storable
from rbmlab.data.new_rows import text_columns, texts_in
from rbmlab.data.rows import Examples
from rbmlab.data.streaming import Streamable
from rbmlab.errors import require, require_non_negative, require_positive, some
from rbmlab.io.corpora import read_word_list
from rbmlab.io.formats import naming
from rbmlab.io.names import Choice, listed
from rbmlab.io.options import Expected
from rbmlab.modalities.text.encoder import BagOfWordsEncoder, Documents
from rbmlab.modalities.text.tokens import CONTRACTIONS, Tokens
from rbmlab.warnings import warn

_SWITCHES = dict.fromkeys(["true", "yes", "on", "english"], True)
_SWITCHES |= dict.fromkeys(["false", "no", "off"], False)


@dataclass(eq=False, kw_only=True)
class Text(Streamable):
    """Your own documents: a column of a table, one a line, a folder a class, or a bag of words."""

    text: Choice = None
    """The column that holds the text, by name or position; or several, which are joined."""
    vocabulary: int | None = 2000
    """The number of words to keep, chosen on training rows; null keeps them all."""
    select: Literal["frequency", "information_gain"] = "frequency"
    """Which words are kept: the commonest, or those that say most about the class."""
    log_counts: bool = True
    """Use round(log(1 + n)) in place of a word's count n."""
    stop_words: bool | str | list[str] | None = True
    """The words to drop: true for the commonest English ones, or a list, or a file of words."""
    extra_stop_words: str | list[str] | None = None
    """More words to drop, beside `stop_words`: a list or a file."""
    min_df: float | None = None
    """Drop words that are in fewer documents than this: a number, or below 1 a share. By default
    it is five documents, by as many people, unless the data is `public`."""
    max_df: float | None = None
    """Drop words that are in more documents than this: a number, or up to 1 a share."""
    ngrams: int | None = None
    """Count runs of this many characters in place of words."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_names(text=self.text)
        require_non_negative(min_df=self.min_df)
        require_positive(max_df=self.max_df)
        keys = ("stop_words", "extra_stop_words")
        self._stop_settings = {key: _plain_stop_words(key, getattr(self, key)) for key in keys}
        require(
            self._stop_settings["extra_stop_words"] is not True,
            "data.extra_stop_words takes a list of words or a file. For English ones, set "
            "data.stop_words to true.",
        )

    def spec(self) -> Spec:
        spec = super().spec()
        return spec | {"init_args": spec["init_args"] | self._stop_settings}

    def source_files(self) -> list[Path]:
        lists = [Path(own) for own in self._stop_settings.values() if isinstance(own, str)]
        return super().source_files() + lists

    @property
    def _tokens(self) -> Tokens:
        require_positive(ngrams=self.ngrams)
        if self.stored is not None and isinstance(self.stored.encoder, BagOfWordsEncoder):
            return Tokens(**self.stored.encoder.tokens)
        stop_words = self._stop_settings["stop_words"]
        return Tokens(stop_words is True, self.ngrams, pairs=True, links=not stop_words)

    def read(self) -> Examples:
        source = self.training_source()
        with naming(source):
            names = [*listed(self.label), *listed(self.text), *listed(self.weight)]
            opened = self.open_training(Expected(True, label=self.label, names=names))
            markers, people = self.label_markers(opened), list[str]()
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
                used = [*names, *opened.inputs.columns.difference(inputs.columns)]
                told = self.told_identifiers(opened.inputs, used)
                inputs, people = texts_in(inputs, names), [own for own in told if told[own]]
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
                inputs = Documents.from_texts(inputs, self._tokens)
                for at, name in enumerate(opened.source.get("files", ())):
                    inputs.snippets[at] = f"[{name}] {inputs.snippets[at]}"
            elif not isinstance(inputs, Documents):
                inputs = Documents.from_counts(inputs)
            weights = examples.weights if weights is None else weights
            examples = Examples(inputs, examples.labels, examples.source, weights)
            return self.with_people(examples, opened.inputs, people)

    def _stop_words(self) -> list[str]:
        """All but those that `Tokens` drops."""
        words = [*CONTRACTIONS] if self._stop_settings["stop_words"] is True else []
        for key, given in self._stop_settings.items():
            if isinstance(given, str):
                require(
                    Path(given).is_file(),
                    f"There is no file {given} for data.{key}. Write words as a list: [{given}].",
                )
                words += read_word_list(Path(given))
            elif isinstance(given, list):
                words += given
        return words

    def fit_encoder(self, examples: Examples) -> Encoder:
        words = BagOfWordsEncoder.fit(
            examples,
            self.vocabulary,
            self.select,
            self.log_counts,
            self._tokens,
            self._stop_words(),
            self.min_df,
            self.max_df,
            private=self.is_private,
        )
        is_english = {"the", "and", "of"} <= {*words.vocabulary}
        if is_english and isinstance(self._stop_settings["stop_words"], str | list):
            warn(
                "data.stop_words takes the place of the English list, so words such as 'the' "
                "remain. To add to that list, use data.extra_stop_words."
            )
        return words


def _plain_stop_words(key: str, given: Any) -> bool | str | list[str] | None:
    """A switch, an absolute path or a list. Configs and flags give their switches as text."""
    if given is None or isinstance(given, bool):
        return given
    if isinstance(given, str) and given.lower() in _SWITCHES:
        return _SWITCHES[given.lower()]
    if isinstance(given, str | os.PathLike):
        return str(storable(given))
    require(
        isinstance(given, Iterable) and not isinstance(given, Mapping),
        f"data.{key} takes a list of words or a file, not {given!r}.",
    )
    return sorted({"null" if word is None else str(word) for word in given})
