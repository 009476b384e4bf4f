"""Where the first release's pickled estimators look for their model's class."""

from rbmlab.models.model import Model as Model
