"""What the checks share."""

import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Generator, Tensor

from rbmlab import registry
from rbmlab.core.blocks import Block
from rbmlab.core.component import Component, arguments_of
from rbmlab.core.contracts import set_up
from rbmlab.core.penalties import Penalty
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM
from rbmlab.core.units import Units
from rbmlab.errors import RbmlabError

C = TypeVar("C", bound=Component)
Sized = TypeVar("Sized", Units, Penalty)

STANDARD_ERRORS = 5.5


def expect(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


@contextmanager
def as_assertions() -> Iterator[None]:
    """Report what training would refuse as a failed check."""
    try:
        yield
    except RbmlabError as error:
        raise AssertionError(str(error)) from error


def expect_close(
    actual: Tensor, expected: Tensor, message: str, tolerance: float | Tensor = 1e-3
) -> None:
    error = (actual - expected).abs()
    limit = tolerance if isinstance(tolerance, Tensor) else tolerance * (1 + expected.abs())
    if not (error <= limit).all():
        worst = (error - limit).nan_to_num(torch.inf).argmax()
        wrong = actual.expand_as(error).flatten()[worst].item()
        right = expected.expand_as(error).flatten()[worst].item()
        raise AssertionError(f"{message}: {wrong:.5g} where {right:.5g} is right.")


def expect_mean(draws: Tensor, expected: Tensor, message: str) -> None:
    """The mean of independent `draws` is `expected`, but for a chance of one in ten million."""
    error = STANDARD_ERRORS * draws.std(0) / len(draws) ** 0.5 + 10 / len(draws)
    expect_close(draws.mean(0), expected, message, error)


def rebuilt(component: C, base: type) -> C:
    """A new object from the arguments of `component`, as opening a checkpoint makes one."""
    expect(
        isinstance(component, base),
        f"Expected an object of a subclass of rbmlab.{base.__name__}, not "
        f"{'a class' if isinstance(component, type) else f'a {type(component).__name__}'}.",
    )

    def fresh(value: Any) -> Any:
        if isinstance(value, list):
            return [fresh(element) for element in value]
        return rebuilt(value, Component) if isinstance(value, Component) else registry.plain(value)

    return type(component)(**{key: fresh(value) for key, value in arguments_of(component).items()})


def rebuilt_for(component: Sized, base: type, size: int) -> Sized:
    """The same, set up for `size` units."""
    fresh = rebuilt(component, base)
    set_up(fresh, size)
    return fresh


def through_a_file(state: Any, owner: object) -> Any:
    buffer = io.BytesIO()
    try:
        torch.save(state, buffer)
        return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError) as error:
        message = f"The state of {type(owner).__name__} must be tensors only."
        raise AssertionError(message) from error


def expect_seeded(draw: Callable[[Generator], Tensor], name: str) -> None:
    message = f"{name} must take all its randomness from the generator that it is given."
    expect(torch.equal(draw(seeded(1)), draw(seeded(1))), message)


@torch.no_grad()
def small_rbm(visible: Units, size: int, hidden: Units, hidden_size: int, deviation: float) -> RBM:
    rbm = RBM({"rows": Block(visible, size, hidden_size)}, hidden, hidden_size)
    generator = seeded(0)
    for parameter in (rbm.bias, rbm.blocks["rows"].bias, rbm.blocks["rows"].weight):
        parameter.normal_(0, deviation, generator=generator)
    return rbm
