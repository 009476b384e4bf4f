"""Restricted Boltzmann machines and deep belief networks on PyTorch Lightning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import_module("rbmlab.threads")

__version__ = "0.1.0"

# Names load on first use, so that `rbmlab --help` does not wait for torch.
_MODULES = {
    "DBN": "core.machines.dbn",
    "RBM": "core.rbm",
    "Block": "core.blocks",
    "DataModule": "data.module",
    "Examples": "io.examples",
    "Finetuning": "lightning.modules",
    "Label": "core.labels",
    "Layout": "core.machines.base",
    "Machine": "core.machines.base",
    "Model": "model.model",
    "Objective": "core.objectives.losses",
    "Penalty": "core.penalties",
    "Phase": "core.rbm",
    "RBMImputer": "estimators",
    "RBMOutlierDetector": "estimators",
    "RBMSynthesizer": "estimators",
    "Pretraining": "lightning.modules",
    "RbmlabError": "errors",
    "RbmlabWarning": "errors",
    "Sampler": "core.samplers.base",
    "Units": "core.units",
    "bernoulli": "core.random",
    "compare": "evaluation.comparison",
    "create": "registry",
    "evaluate": "run.evaluation",
    "export_model": "exchange",
    "fit": "run.fit",
    "import_model": "exchange",
    "load": "estimators",
    "old_pickles": "migrations.pickles",
    "register": "registry",
}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from rbmlab.core.blocks import Block as Block
    from rbmlab.core.labels import Label as Label
    from rbmlab.core.machines.base import Layout as Layout
    from rbmlab.core.machines.base import Machine as Machine
    from rbmlab.core.machines.dbn import DBN as DBN
    from rbmlab.core.objectives.losses import Objective as Objective
    from rbmlab.core.penalties import Penalty as Penalty
    from rbmlab.core.random import bernoulli as bernoulli
    from rbmlab.core.rbm import RBM as RBM
    from rbmlab.core.rbm import Phase as Phase
    from rbmlab.core.samplers.base import Sampler as Sampler
    from rbmlab.core.units import Units as Units
    from rbmlab.data.module import DataModule as DataModule
    from rbmlab.errors import RbmlabError as RbmlabError
    from rbmlab.errors import RbmlabWarning as RbmlabWarning
    from rbmlab.estimators import RBMImputer as RBMImputer
    from rbmlab.estimators import RBMOutlierDetector as RBMOutlierDetector
    from rbmlab.estimators import RBMSynthesizer as RBMSynthesizer
    from rbmlab.estimators import load as load
    from rbmlab.evaluation.comparison import compare as compare
    from rbmlab.exchange import export_model as export_model
    from rbmlab.exchange import import_model as import_model
    from rbmlab.io.examples import Examples as Examples
    from rbmlab.lightning.modules import Finetuning as Finetuning
    from rbmlab.lightning.modules import Pretraining as Pretraining
    from rbmlab.migrations.pickles import old_pickles as old_pickles
    from rbmlab.model.model import Model as Model
    from rbmlab.registry import create as create
    from rbmlab.registry import register as register
    from rbmlab.run.evaluation import evaluate as evaluate
    from rbmlab.run.fit import fit as fit


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rbmlab' has no attribute {name!r}")
    return getattr(import_module(f"rbmlab.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
