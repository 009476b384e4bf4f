"""scikit-learn estimators, thin over the training path of the command line."""

from rbmlab.estimators.cells import RBMImputer, RBMOutlierDetector
from rbmlab.estimators.classifier import DBNClassifier
from rbmlab.estimators.regressor import DBNRegressor
from rbmlab.estimators.sequences import SequenceModel
from rbmlab.estimators.synthesizer import RBMSynthesizer
from rbmlab.estimators.topics import TopicModel
from rbmlab.estimators.transformer import RBMTransformer
from rbmlab.migrations.pickles import explain_old_pickles
from rbmlab.model.checkpoint import PathLike
from rbmlab.model.model import Model

__all__ = [
    "DBNClassifier",
    "DBNRegressor",
    "RBMImputer",
    "RBMOutlierDetector",
    "RBMSynthesizer",
    "RBMTransformer",
    "SequenceModel",
    "TopicModel",
    "load",
]


explain_old_pickles()


def load(
    path: PathLike,
) -> DBNClassifier | DBNRegressor | RBMTransformer | SequenceModel | TopicModel:
    """The fitted estimator in a checkpoint or a run folder. It takes raw rows.

    That is a `TopicModel` for text, a `SequenceModel` for sequences, a `DBNClassifier` or a
    `DBNRegressor` for another model that predicts, and otherwise an `RBMTransformer`. Its settings
    are in its arguments, so a `clone` of it trains as it was trained.
    """
    model = Model.load(path)
    supervised = "DBNRegressor" if model.schema.targets else "DBNClassifier"
    default = supervised if model.machine.predicts else "RBMTransformer"
    name = model.schema.encoder.estimator or default
    return globals()[name].holding(model)  # type: ignore[no-any-return]
