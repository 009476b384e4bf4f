"""Restricted Boltzmann machines and deep belief networks on PyTorch Lightning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `rbmlab --help` does not wait for torch.
_MODULES = {
    "DBN": "core.dbn",
    "RBM": "core.rbm",
    "Block": "core.blocks",
    "DataModule": "datamodules.base",
    "Examples": "data.rows",
    "Finetuning": "training.modules",
    "Label": "core.labels",
    "Layout": "core.machine",
    "Machine": "core.machine",
    "Objective": "core.losses",
    "Penalty": "core.penalties",
    "Phase": "core.rbm",
    "Pretraining": "training.modules",
    "RbmlabError": "errors",
    "RbmlabWarning": "errors",
    "Sampler": "core.samplers",
    "Units": "core.units",
    "bernoulli": "core.draws",
    "create": "registry",
    "evaluate": "training.evaluation",
    "fit": "training.run",
    "load": "estimators",
    "register": "registry",
}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from rbmlab.core.blocks import Block as Block
    from rbmlab.core.dbn import DBN as DBN
    from rbmlab.core.draws import bernoulli as bernoulli
    from rbmlab.core.labels import Label as Label
    from rbmlab.core.losses import Objective as Objective
    from rbmlab.core.machine import Layout as Layout
    from rbmlab.core.machine import Machine as Machine
    from rbmlab.core.penalties import Penalty as Penalty
    from rbmlab.core.rbm import RBM as RBM
    from rbmlab.core.rbm import Phase as Phase
    from rbmlab.core.samplers import Sampler as Sampler
    from rbmlab.core.units import Units as Units
    from rbmlab.data.rows import Examples as Examples
    from rbmlab.datamodules.base import DataModule as DataModule
    from rbmlab.errors import RbmlabError as RbmlabError
    from rbmlab.errors import RbmlabWarning as RbmlabWarning
    from rbmlab.estimators import load as load
    from rbmlab.registry import create as create
    from rbmlab.registry import register as register
    from rbmlab.training.evaluation import evaluate as evaluate
    from rbmlab.training.modules import Finetuning as Finetuning
    from rbmlab.training.modules import Pretraining as Pretraining
    from rbmlab.training.run import fit as fit


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rbmlab' has no attribute {name!r}")
    return getattr(import_module(f"rbmlab.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
