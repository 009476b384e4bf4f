"""scikit-learn estimators, thin over the training path of the command line."""

from rbmlab.data.words import Words
from rbmlab.estimators.classifier import DBNClassifier
from rbmlab.estimators.topics import TopicModel
from rbmlab.estimators.transformer import RBMTransformer
from rbmlab.models.checkpoint import PathLike
from rbmlab.models.model import Model

__all__ = ["DBNClassifier", "RBMTransformer", "TopicModel", "load"]


def load(path: PathLike) -> DBNClassifier | RBMTransformer | TopicModel:
    """The fitted estimator in a checkpoint or a run folder. It takes raw rows."""
    model = Model.load(path)
    if isinstance(model.schema.encoder, Words):
        return TopicModel.holding(model)
    return DBNClassifier.holding(model) if model.machine.predicts else RBMTransformer.holding(model)
