"""Pickles of the releases d87434d and ab3c6f5, which name classes by where they then lay."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.metadata import packages_distributions
from threading import RLock
from types import ModuleType, SimpleNamespace
from typing import Any

from rbmlab.migrations.config import upgraded_config

State = dict[str, Any]

_MOVED = {
    "core.convolution": "core.machines.convolution",
    "core.convolutional": "core.machines.convolutional",
    "core.dbm": "core.machines.dbm",
    "core.dbn": "core.machines.dbn",
    "core.folded": "core.machines.folded",
    "core.losses": "core.objectives.losses",
    "core.machine": "core.machines.base",
    "core.network": "core.supervised.network",
    "core.pieces": "core.supervised.piecewise",
    "core.trajectory": "core.samplers.trajectory",
    "learning.progress": "training.progress",
    # These held classes of which only the attributes are needed.
    **dict.fromkeys(["core.binary", "core.gradients", "core.centring", "learning", "models"]),
    **dict.fromkeys(["data.columns", "data.matrix", "data.sites", "data.words"]),
    **dict.fromkeys(["models.model", "training.model"]),
}
_SAMPLERS = "ContrastiveDivergence", "Persistent", "Sampler", "Tempering"
_lock = RLock()


class _Finder(MetaPathFinder, Loader):
    """Python asks it last. It supplies the modules that are gone, or else says how to."""

    depth = 0

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if not name.startswith("rbmlab.") or name.removeprefix("rbmlab.") not in _MOVED:
            return None
        if not self.depth:
            raise ModuleNotFoundError(
                f"No module named {name!r}. If an earlier rbmlab wrote this pickle, open it inside "
                "`with rbmlab.old_pickles():`, and then save it again.",
                name=name,
            )
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        if today := _MOVED[module.__name__.removeprefix("rbmlab.")]:
            classes = vars(import_module(f"rbmlab.{today}"))
            vars(module).update({k: v for k, v in classes.items() if isinstance(v, type)})
        else:
            vars(module).update(_STAND_INS)


_finder = _Finder()


def explain_old_pickles() -> None:
    """Make an old pickle fail with the cure, and not with a missing module alone."""
    if _finder not in sys.meta_path:
        sys.meta_path.append(_finder)


@contextmanager
def old_pickles() -> Iterator[None]:
    """Within it, estimators and `to_torch` modules that an earlier release pickled can be loaded.

    They come out as today's objects, so pickle them again and this is no longer needed.
    """
    from rbmlab.core import samplers
    from rbmlab.core.rbm import RBM
    from rbmlab.core.samplers import base
    from rbmlab.estimators import export
    from rbmlab.estimators.base import Estimator

    explain_old_pickles()
    with _lock, ExitStack() as undo:
        for name in _SAMPLERS:
            _lend(undo, samplers, name, getattr(base, name))
        _lend(undo, export, "Scaling", type("Scaling", (export.Preprocessing,), _SCALING))
        _lend(undo, export, "Evening", export.QuantileTransform)
        _upgrade(undo, Estimator, _estimator)
        _upgrade(undo, export.Logits, _logits)
        _upgrade(undo, RBM, lambda _, state: {"offset": 0.0} | state)
        for cls in export.Preprocessing, export.Unscaling:
            _upgrade(undo, cls, lambda _, state: {"needs_float64": False} | state)
        _finder.depth += 1
        try:
            yield
        finally:
            _finder.depth -= 1
            for name in _MOVED:
                sys.modules.pop(f"rbmlab.{name}", None)


def _lend(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)


def _upgrade(undo: ExitStack, cls: Any, upgraded: Callable[[type, State], State]) -> None:
    restore = cls.__setstate__
    _lend(undo, cls, "__setstate__", lambda new, state: restore(new, upgraded(type(new), state)))


def _become(stand_in: object, new: object) -> None:
    """Unpickling has already handed the stand-in to whatever holds it."""
    stand_in.__class__, stand_in.__dict__ = type(new), vars(new)


class _Record:
    """The attributes of an object whose class is gone."""


class _Model:
    """Its parts are those of a checkpoint, and so take the same migration."""

    def __setstate__(self, state: State) -> None:
        from rbmlab.model.checkpoint import checked_checkpoint
        from rbmlab.model.model import Model

        machine, schema = state["dbn" if "dbn" in state else "machine"], vars(state["schema"])
        encoder, targets = schema["encoder"], schema.get("targets")
        rbms = [*machine.rbms, *filter(None, [getattr(machine, "joint", None)])]
        checkpoint = {key: state.get(key) for key in ("config", "history", "warnings", "usage")}
        checkpoint |= {
            "format_version": 9 if "origin" in state else 1,
            "origin": state.get("origin", {}),
            "packages": _packages_of(machine),
            "plan": {"layers": state["plan"]},
            "schema": schema
            | {"encoder": {"kind": type(encoder).__name__.lower(), **vars(encoder)}}
            | {"targets": targets and vars(targets)},
            "state_dict": machine.state_dict(),
            "chains": [rbm.chains for rbm in rbms],
        }
        _become(self, Model.from_checkpoint(checked_checkpoint(checkpoint, "This pickle")))


def _packages_of(machine: Any) -> dict[str, str]:
    """Those of a plugin's units, which may have had a name that is now a built-in's."""
    classes = {type(part) for part in machine.modules() if hasattr(part, "from_data")}
    roots = {cls.__name__.lower(): cls.__module__.partition(".")[0] for cls in classes}
    others = {name: root for name, root in roots.items() if root != "rbmlab"}
    installed = packages_distributions() if others else {}
    return {f"units/{k}": installed[root][0] for k, root in others.items() if root in installed}


_STAND_INS = {"Model": _Model, "_Phases": SimpleNamespace} | {
    name: type(name, (_Record,), {})
    for name in ("BinaryLearner", "Learner", "Centring", "Columns", "Matrix", "Sites", "Words")
}


def _estimator(cls: type, state: State) -> State:
    from rbmlab.migrations.checkpoint import upgraded_progress

    state = {name: None for name in _NEW_ARGUMENTS if name in cls._get_param_names()} | state  # type: ignore[attr-defined]
    with suppress(AttributeError):  # unless it is a recipe's name, or a list
        upgraded = upgraded_config(dict(state["config"].items()))
        state["config"].clear(), state["config"].update(upgraded)
    if isinstance(online := state.get("_online"), tuple):
        learner, optimizer = online
        penalty = learner.penalty.state_dict() if learner.penalty else {}
        moments = optimizer.state_dict()["state"]
        state["_online"] = {"stage": "layer1", "optimizer": moments, "stage_state": penalty}
    elif online and not isinstance(online, dict):
        state["_online"] = upgraded_progress(vars(online.progress))
        state["_fitted_with"] = online.fitted_with
    return state


_NEW_ARGUMENTS = "class_weight", "start_from", "stop_words", "min_df", "max_df"


def _logits(_: type, state: State) -> State:
    for holder in state, state["_modules"]:
        if "dbn" in holder:
            holder["machine"] = holder.pop("dbn")
    return state


def _scaling(stand_in: Any, state: State) -> None:
    """It took rows of any width, and no missing cells."""
    import torch

    from rbmlab.data.encoder import Affine
    from rbmlab.estimators.export import Preprocessing

    columns, shift, scale = (state["_buffers"][name] for name in ("columns", "shift", "scale"))
    fill = torch.full_like(shift, torch.nan)
    _become(stand_in, Preprocessing(Affine({None: columns.tolist()}, shift, scale, fill, [], {})))


_SCALING = {"__setstate__": _scaling}
