"""A deep belief network as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from rbmlab.config import Config, read_config
from rbmlab.errors import require
from rbmlab.estimators.base import Classifying, training_rows


class DBNClassifier(ClassifierMixin, Classifying):  # type: ignore[misc]
    """Pretrained RBMs, fine-tuned as a classifier. None takes table/classifier's setting.

    Args:
        hidden_sizes: The number of hidden units in each layer.
        pretrain_epochs: Epochs for each layer.
        finetune_epochs: Epochs of fine-tuning.
        penalty: A registered name, a spec or a `Penalty`.
        learning_rate: That of fine-tuning.
        dropout: The share of hidden units dropped in fine-tuning.
        batch_size: Rows in an update.
        validation: The share of the rows on which the best epoch is chosen.
        config: Any other settings, as in a config file or as {"model.lr": 0.1}. They come last.
        random_state: A seed or a NumPy generator.
        verbose: Show the progress display.
    """

    _keys: ClassVar[dict[str, str]] = {
        "hidden_sizes": "model.hidden_sizes",
        "pretrain_epochs": "model.epochs",
        "finetune_epochs": "finetune.epochs",
        "penalty": "model.penalty",
        "learning_rate": "finetune.lr",
        "dropout": "finetune.dropout",
        "batch_size": "data.batch_size",
        "validation": "data.validation",
    }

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
        config: Mapping[str, Any] | str | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.hidden_sizes = hidden_sizes
        self.pretrain_epochs = pretrain_epochs
        self.finetune_epochs = finetune_epochs
        self.penalty = penalty
        self.learning_rate = learning_rate
        self.dropout = dropout
        self.batch_size = batch_size
        self.validation = validation
        self.config = config
        self.random_state = random_state
        self.verbose = verbose

    score = Classifying.score

    def _recipe(self) -> Config:
        return read_config("table/classifier")

    def fit(self, X: Any, y: Any) -> Self:
        """Rows whose label is None take part in pretraining only."""
        require(y is not None, "DBNClassifier requires y to be passed, but the target y is None.")
        inputs, labels = self._checked(X, reset=True), column_or_1d(np.asarray(y), warn=True)
        examples = training_rows(inputs, labels, y)
        is_typed = labels.dtype.kind not in "OM"
        check_classification_targets(labels if is_typed else [*examples.labels[pd.notna(labels)]])
        self._train(self._settings(inputs), examples)
        return self
