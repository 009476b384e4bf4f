"""The data module for users' documents."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from rbmlab.config.changes import Until, setting
from rbmlab.config.merging import Spec
from rbmlab.data.encoder import Encoder
from rbmlab.data.files import FileModule, grouped_by_person, require_names
from rbmlab.data.labels import check_labels, take_label
from rbmlab.data.module import storable
from rbmlab.data.prepare import Dataset, Loaded
from rbmlab.data.schema import Schema
from rbmlab.errors import require, require_non_negative, require_positive, some
from rbmlab.io.corpora import read_word_list
from rbmlab.io.documents import Documents
from rbmlab.io.examples import Examples, Expected
from rbmlab.io.names import Choice, as_list
from rbmlab.modalities.text.encoder import BagOfWordsEncoder, text_columns, texts_in
from rbmlab.modalities.text.tokens import CONTRACTIONS, Tokens
from rbmlab.warnings import warn

_SWITCHES = dict.fromkeys(["true", "yes", "on", "english"], True)
_SWITCHES |= dict.fromkeys(["false", "no", "off"], False)


@dataclass(eq=False, kw_only=True)
class Text(FileModule):
    """Your own documents: a column of a table, one a line, a folder a class, or a bag of words."""

    text: Choice = None
    """The column that holds the text, by name or position; or several, which are joined."""
    vocabulary: int | None = setting(2000, Until.WEIGHTS)
    """The number of words to keep, chosen on training rows; null keeps them all."""
    select: Literal["frequency", "information_gain"] = setting("frequency", Until.WEIGHTS)
    """Which words are kept: the commonest, or those that say most about the class."""
    log_counts: bool = setting(True, Until.WEIGHTS)
    """Use round(log(1 + n)) in place of a word's count n."""
    stop_words: bool | str | list[str] | None = setting(True, Until.WEIGHTS)
    """The words to drop: true for the commonest English ones, or a list, or a file of words."""
    extra_stop_words: str | list[str] | None = setting(None, Until.WEIGHTS)
    """More words to drop, beside `stop_words`: a list or a file."""
    min_df: float | None = setting(None, Until.WEIGHTS)
    """Drop words that are in fewer documents than this: a number, or below 1 a share. By default
    it is five documents, by as many people, unless the data is `public`."""
    max_df: float | None = setting(None, Until.WEIGHTS)
    """Drop words that are in more documents than this: a number, or up to 1 a share."""
    ngrams: int | None = setting(None, Until.WEIGHTS)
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
        files = [Path(value) for value in self._stop_settings.values() if isinstance(value, str)]
        return super().source_files() + files

    def _tokens(self, schema: Schema | None = None) -> Tokens:
        require_positive(ngrams=self.ngrams)
        if schema is not None and isinstance(schema.encoder, BagOfWordsEncoder):
            return Tokens(**schema.encoder.tokens)
        stop_words = self._stop_settings["stop_words"]
        return Tokens(stop_words is True, self.ngrams, pairs=True, links=not stop_words)

    def expected(self) -> Expected:
        names = [*as_list(self.label), *as_list(self.text), *as_list(self.weight)]
        return Expected(documents=True, label=self.label, names=names)

    def interpret(self, opened: Examples, schema: Schema | None) -> Loaded:
        markers, people = self.label_markers(opened, schema), list[str]()
        examples = take_label(opened, self.label, markers)
        check_labels(examples)
        inputs, source = examples.inputs, replace(examples.source, missing=markers)
        is_table = isinstance(inputs, pd.DataFrame)
        require(is_table or self.weight is None, "It has no columns for data.weight.")
        weights = self.weights_in(opened.inputs)
        if is_table:
            names = text_columns(inputs if self.text is None else opened.inputs, self.text)
            both = [name for name in names if name not in inputs]
            require(not both, f"The column {some(both)} cannot be both the text and the label.")
            source = replace(source, text=names[0] if len(names) == 1 else names)
            used = [*names, *opened.inputs.columns.difference(inputs.columns)]
            identifiers = self.known_identifiers(opened.inputs, used, schema)
            people = [name for name, is_identifier in identifiers.items() if is_identifier]
            inputs = texts_in(inputs, names)
        elif not isinstance(self.path, Examples):
            require(
                self.text is None,
                "It has no columns for data.text. For a table, set --data.separator.",
            )
            if examples.labels is None and isinstance(inputs, list):
                inputs = [line for line in inputs if line.strip()]
        if isinstance(inputs, list):
            inputs = Documents.from_texts(inputs, self._tokens(schema))
            for at, name in enumerate(source.files or ()):
                inputs.snippets[at] = f"[{name}] {inputs.snippets[at]}"
        elif not isinstance(inputs, Documents):
            inputs = Documents.from_counts(inputs)
        weights = examples.weights if weights is None else weights
        examples = Examples(inputs, examples.labels, source, weights)
        return Loaded(grouped_by_person(examples, opened.inputs, people))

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

    def fit_encoder(self, train: Examples, dataset: Dataset) -> Encoder:
        encoder = BagOfWordsEncoder.fit(
            train,
            self.vocabulary,
            self.select,
            self.log_counts,
            self._tokens(),
            self._stop_words(),
            self.min_df,
            self.max_df,
            private=dataset.is_private,
        )
        is_english = {"the", "and", "of"} <= {*encoder.vocabulary}
        if is_english and isinstance(self._stop_settings["stop_words"], str | list):
            warn(
                "data.stop_words takes the place of the English list, so words such as 'the' "
                "remain. To add to that list, use data.extra_stop_words."
            )
        return encoder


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
