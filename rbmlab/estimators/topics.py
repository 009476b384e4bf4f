"""The replicated softmax as a scikit-learn transformer."""

from collections.abc import Collection
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_non_negative, validate_data

from rbmlab.config.merging import PlainConfig, as_spec, merge
from rbmlab.config.recipes import read_config
from rbmlab.errors import require
from rbmlab.estimators.base import Classifying, as_matrix, labelled_examples, with_weights
from rbmlab.estimators.settings import Settings, split_config
from rbmlab.io.examples import Array, SourceFacts
from rbmlab.io.frames import as_pandas, normalise_frame
from rbmlab.modalities.text import topics
from rbmlab.modalities.text.encoder import text_encoder_of
from rbmlab.model.model import Model


def _may_classify(estimator: "TopicModel") -> bool:
    fitted = hasattr(estimator, "model_")
    return estimator.model_.machine.predicts if fitted else estimator.supervised


class TopicModel(Classifying):
    """Topics of texts, or of a matrix of word counts.

    An argument that is None takes the setting of the recipe `text/topics`.

    Args:
        n_components: The number of topics, which are hidden units: 50, or one for every five
            documents if that is fewer.
        supervised: Learn from `y` too, through a label block, and offer `predict`.
        epochs: Passes over the documents.
        learning_rate: That of Adam.
        batch_size: Documents in an update.
        vocabulary: The number of words to keep of texts. Every column of a matrix is kept.
        ngrams: Count runs of this many characters in place of words.
        stop_words: The words to drop: True for the commonest English ones, a list, or a file.
        min_df: Drop words that are in fewer documents than this: a number, or below 1 a share.
        max_df: Drop words that are in more documents than this: a number, or up to 1 a share.
        config: Any other settings, as in a config file or as {"data.log_counts": False}.
        random_state: A seed or a NumPy generator.
        verbose: Show the progress display.
    """

    _keys: ClassVar[dict[str, str]] = {
        "n_components": "model.hidden_sizes",
        "epochs": "model.epochs",
        "learning_rate": "model.lr",
        "batch_size": "data.batch_size",
        "vocabulary": "data.vocabulary",
        "ngrams": "data.ngrams",
        "stop_words": "data.stop_words",
        "min_df": "data.min_df",
        "max_df": "data.max_df",
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        supervised: bool = False,
        epochs: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        vocabulary: int | None = None,
        ngrams: int | None = None,
        stop_words: bool | str | Path | Collection[str] | None = None,
        min_df: float | None = None,
        max_df: float | None = None,
        config: Settings = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.supervised = supervised
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.vocabulary = vocabulary
        self.ngrams = ngrams
        self.stop_words = stop_words
        self.min_df = min_df
        self.max_df = max_df
        self.config = config
        self.random_state = random_state
        self.verbose = verbose

    def _recipe(self) -> PlainConfig:
        return merge(read_config("text/topics"), {"data.validation": 0})

    @classmethod
    def _arguments_in(cls, config: PlainConfig, model: Model) -> dict[str, Any]:
        return super()._arguments_in(config, model) | {"supervised": bool(model.schema.classes)}

    def _checked(self, inputs: Any, *, reset: bool) -> Any:
        require(not isinstance(inputs, str), "Expected a list of documents, not one string.")
        inputs = as_pandas(inputs)
        if isinstance(inputs, pd.DataFrame):
            source = SourceFacts() if reset else self.model_.schema.source
            if source.text or len(inputs.select_dtypes(exclude="number").columns):
                return normalise_frame(inputs) if reset else inputs
            if source.columns:
                return inputs
        if not hasattr(inputs, "nnz"):
            array = np.asarray(inputs, dtype=None if hasattr(inputs, "__array__") else object)
            if array.ndim == 1 and any(isinstance(text, str) for text in array):
                return [text if isinstance(text, str) else "" for text in array]
        counts = validate_data(self, inputs, reset=reset, accept_sparse="csr")
        check_non_negative(counts, type(self).__name__)
        return counts

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`y` is used only if `supervised`; a document whose label is None has none."""
        X = as_pandas(X)
        inputs = self._checked(X, reset=True)
        config, is_text = self._settings(inputs), isinstance(inputs, list | pd.DataFrame)
        if not is_text:  # of a matrix, only `config` can leave words out
            _, mappings = split_config(self.config)
            data = reduce(merge, mappings, {"data": as_spec("text")})["data"]
            config = merge(config, {"data.vocabulary": data["init_args"].get("vocabulary")})
        labels = None
        if self.supervised:
            require(
                y is not None,
                "A supervised TopicModel requires y to be passed, but the target y is None.",
            )
            labels = np.asarray(y)
            kind = type_of_target(labels[pd.notna(labels)].tolist())
            require(kind in ("binary", "multiclass"), f"Unknown label type: {kind}. Give classes.")
        examples = labelled_examples(inputs, labels, y)
        if isinstance(X, pd.DataFrame) and not is_text:
            examples.source = replace(examples.source, **as_matrix(X[:0]).source.state())
        self._train(config, with_weights(examples, sample_weight))
        return self

    def topics(self, words: int = 10) -> list[list[str]]:
        """Each topic's words, best first, in the order of `transform`'s columns.

        For a matrix, the words are the numbers of its columns.
        """
        return [topic.words for topic in topics.topics(self._model, self.vocabulary_, words)]

    @property
    def topic_shares_(self) -> Array:
        """For each topic, the share of the training documents in which it is the strongest."""
        by_unit = topics.topics(self.model_, self.vocabulary_)
        return np.array([topic.share for topic in by_unit], float)

    @property
    def vocabulary_(self) -> list[str]:
        """The words, in the order of the columns of `components_`."""
        return text_encoder_of(self.model_).vocabulary

    @property
    def components_(self) -> Array:
        """The weights: [topics, words]."""
        words = self.model_.machine.rbm_for("A topic").blocks["words"]
        return words.weight.detach().cpu().numpy().T

    predict = available_if(_may_classify)(Classifying.predict)
    predict_proba = available_if(_may_classify)(Classifying.predict_proba)
    score = available_if(_may_classify)(Classifying.score)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        tags.input_tags.positive_only = tags.input_tags.categorical = True  # whole numbers only
        tags.target_tags.required = self.supervised
        return tags
