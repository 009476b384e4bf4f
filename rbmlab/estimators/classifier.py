"""A deep belief network as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import column_or_1d

from rbmlab.config.merging import PlainConfig
from rbmlab.config.recipes import read_config
from rbmlab.errors import require
from rbmlab.estimators.base import Classifying, labelled_examples
from rbmlab.estimators.settings import Settings
from rbmlab.estimators.supervised import Supervised


class DBNClassifier(ClassifierMixin, Classifying, Supervised):  # type: ignore[misc]
    """Pretrained RBMs, fine-tuned as a classifier.

    An argument that is None takes the setting of the recipe `table/classifier`.

    Args:
        hidden_sizes: The number of hidden units in each layer.
        pretrain_epochs: Epochs for each layer.
        finetune_epochs: Epochs of fine-tuning.
        penalty: A registered name, a spec or a `Penalty`.
        learning_rate: That of fine-tuning.
        dropout: The share of hidden units dropped in fine-tuning.
        batch_size: Rows in an update.
        validation: The share of the rows that is kept for validation. By default that is none,
            or a tenth if `finetune.keep`, a callback or a schedule decides by them.
        config: Any other settings, as in a config file or as {"model.lr": 0.1}. They come last.
            A recipe's name, alone or in a list with such settings, takes the place of its own.
        random_state: A seed or a NumPy generator.
        verbose: Show the progress display.
        start_from: A fitted estimator, a checkpoint or a run folder, whose RBMs and preprocessing
            take the place of pretraining.
        class_weight: `balanced`, or how much each class's rows count, as in {"fraud": 20}.
    """

    _keys: ClassVar[dict[str, str]] = Supervised._keys | {"class_weight": "finetune.class_weight"}

    def __init__(
        self,
        hidden_sizes: Sequence[int] | None = None,
        *,
        pretrain_epochs: int | None = None,
        finetune_epochs: int | None = None,
        penalty: Any = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
        batch_size: int | None = None,
        validation: float | None = None,
        config: Settings = None,
        random_state: Any = None,
        verbose: int = 0,
        start_from: Any = None,
        class_weight: str | Mapping[Any, float] | None = None,
    ) -> None:
        super().__init__(
            hidden_sizes,
            pretrain_epochs=pretrain_epochs,
            finetune_epochs=finetune_epochs,
            penalty=penalty,
            learning_rate=learning_rate,
            dropout=dropout,
            batch_size=batch_size,
            validation=validation,
            config=config,
            random_state=random_state,
            verbose=verbose,
            start_from=start_from,
        )
        self.class_weight = class_weight

    score = Classifying.score  # and not the mixin's

    def _recipe(self) -> PlainConfig:
        return read_config("table/classifier")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Pretrain and fine-tune. Rows whose label is None take part in pretraining only."""
        self._require_y(y)
        inputs, labels = self._checked(X, reset=True), column_or_1d(np.asarray(y), warn=True)
        examples = labelled_examples(inputs, labels, y)
        may_be_missing = labels.dtype.kind in "OM"  # objects or dates
        known = [*examples.labels[pd.notna(labels)]] if may_be_missing else labels
        require(
            type_of_target(known, input_name="y") != "continuous",
            "Unknown label type: continuous. To predict a number, use DBNRegressor.",
        )
        check_classification_targets(known)
        return self._fit(examples, sample_weight)
