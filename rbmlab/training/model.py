"""Where the first release's pickled estimators look for their classes, the model's first."""

import sys
from types import ModuleType, SimpleNamespace

from rbmlab.core.gradients import Learner
from rbmlab.models.model import Model as Model

_binary = sys.modules.setdefault("rbmlab.core.binary", ModuleType("rbmlab.core.binary"))
vars(_binary).update(BinaryLearner=Learner, _Phases=SimpleNamespace)
