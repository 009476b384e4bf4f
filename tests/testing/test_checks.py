"""The checks for authors of plugins."""

import pytest
import torch
from torch.nn import Dropout, Linear, Sequential

import rbmlab
from rbmlab import DBN, RBM, Block, Objective, Penalty, Phase, Sampler, Units, registry
from rbmlab.core.penalties import Combined, CrossEntropy, Laplace
from rbmlab.core.samplers.base import ContrastiveDivergence
from rbmlab.core.units import Bernoulli, Categorical, Gaussian
from rbmlab.testing import check_machine, check_objective, check_penalty, check_sampler, check_units

CHECKS = {"units": check_units, "penalties": check_penalty, "samplers": check_sampler}
CHECKS |= {"objectives": check_objective}


@pytest.mark.parametrize(
    ("group", "name"), [(g, n) for g in CHECKS for n in registry.names(g) if n != "combined"]
)
def test_every_installed_class_passes_the_checks(group, name):
    CHECKS[group](rbmlab.create(group, name))


def test_their_variants_pass_too():
    check_units(Gaussian(0.5, learn_variance=True))
    check_units(Categorical([2, 3, 1]), size=6)
    check_penalty(Combined([Laplace(), CrossEntropy(decay=0.9)]))


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("dbn", {}, {}),
        ("dbm", {}, {}),
        ("dbm", {}, {"shape": [5], "hidden_sizes": [3, 2, 2]}),
        ("conv", {"kernels": [2, 1], "pools": [2, 1]}, {}),
        ("conv", {"kernels": 3}, {"shape": [10, 12, 3]}),
        ("pairwise", {}, {"hidden_sizes": [3]}),
    ],
)
def test_the_built_in_machines_pass(name, arguments, told):
    check_machine(rbmlab.create("machines", name, **arguments), **told)


def with_block(**methods):
    def build(self, rbms, layout):
        block = type("Odd", (Block,), methods)(Bernoulli(), 9, 3)
        return [RBM({"inputs": block}, Bernoulli(), 3), *rbms[1:]]

    return {"build": build}


def with_own_weights(self, rbms, layout):
    rbms[0].weight.data.fill_(0.1)
    return rbms


def blank_samples(self, rows, *_, **__):
    return {"inputs": torch.zeros(rows, 9)}, None


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"build": lambda self, rbms, layout: rbms[:1]}, "as many RBMs"),
        ({"build": with_own_weights}, "as zeros"),
        ({"__init__": lambda self: None}, "must call super"),
        ({"features": lambda self, v: v["inputs"]}, "2 values for each row"),
        ({"features": lambda self, v: DBN.features(self, v).softmax(0)}, "mixes rows"),
        ({"unrolled": lambda self, outputs: DBN.unrolled(self, 5)}, "as many outputs"),
        (
            {"unrolled": lambda self, outputs: Sequential(Linear(4, outputs))},
            "cannot be multiplied",
        ),
        (
            {"unrolled": lambda self, n: Sequential(Dropout(), *DBN.unrolled(self, n))},
            "batch norms",
        ),
        ({"sample": blank_samples}, "less often than its likelihood"),
        (with_block(up=lambda self, v, bias: 2 * Block.up(self, v, bias)), "by other weights"),
        (with_block(weight=property(lambda self: torch.ones(9, 3))), "two or more axes"),
    ],
)
def test_a_flawed_machine_fails(methods, message):
    with pytest.raises(AssertionError, match=message):
        check_machine(flawed(DBN, **methods))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda field: field.mean(), "one number for each row"),
        (lambda field: (-field.exp()).log().sum(-1), "loss is not finite"),
        (lambda field: field.detach().sum(-1), "has no gradient"),
        (lambda field: (field * field.detach()).sum(-1), "finite differences"),
        (lambda field: (field * torch.rand_like(field)).sum(-1), "from the generator"),
        (lambda field: (field - field.mean(0)).sum(-1), "mixes rows"),
        (lambda field: field.exp().log1p().sum(-1), "not finite for weights"),
    ],
)
def test_a_flawed_objective_fails(loss, message):
    with pytest.raises(AssertionError, match=message):
        check_objective(flawed(Objective, loss=lambda self, rbm, data, _: loss(data.field)))


def flawed(base, **methods):
    return type("Flawed", (base,), methods)()


def counting(self, _):
    self.strength += 1


def stateful_draw(self, rbm, data, chains, generator):
    self.steps = 1 + self.steps % 7
    return rbm.gibbs(data, generator, self.steps), chains


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (
            flawed(Bernoulli, sample=lambda s, f, g: Bernoulli.sample(s, 1.3 * f, g)),
            "mean of Flawed.sample",
        ),
        (flawed(Bernoulli, sample=lambda s, f, g: f.sigmoid().bernoulli()), "from the generator"),
        (flawed(Bernoulli, mean=lambda s, f: f.tanh()), "not the gradient of log_partition"),
        (flawed(Bernoulli, log_partition=lambda s, f: (1 + f.exp()).log().sum(-1)), "not finite"),
        (flawed(Bernoulli, log_partition=lambda s, f: f.exp().log1p()), "returned shape"),
        (flawed(Bernoulli, field_slope=lambda s, f, m, slope: m * slope), "field_slope disagrees"),
        (flawed(Bernoulli, from_data=lambda s, x: x / 2), "does not invert to_data"),
        (flawed(Bernoulli, log_base=lambda s, v: v.sum(-1)), "add up to 1"),
        (flawed(Gaussian, log_base=Units.log_base), "add up to 1"),
        (flawed(Gaussian, sample=lambda s, f, g: s.mean(f)), "variance of Flawed.sample"),
        (flawed(Laplace, __init__=lambda s: None), "must call super"),
        (flawed(Penalty), "must define one of"),
        (flawed(Penalty, mean_cost=lambda s, q: q), "returned shape"),
        (flawed(Penalty, mean_cost=lambda s, q: (q * q.detach()).sum()), "finite differences"),
        (flawed(Penalty, mean_cost=lambda s, q: q.log().sum()), "not finite"),
        (flawed(Penalty, row_cost=lambda s, a: (a * a.mean(0)).sum(-1)), "mixes rows"),
        (flawed(Laplace, mean_slope=lambda s, q: q), "mean_slope disagrees"),
        (flawed(Laplace, observe=counting), "keep its state in buffers"),
        (flawed(Sampler, draw=lambda s, rbm, data, c, g: (data, c)), "not the model's"),
        (flawed(Sampler, draw=lambda s, rbm, data, c, g: data.visible), "must return a Phase"),
        (
            flawed(Sampler, draw=lambda s, r, d, c, g: (Phase(r.gibbs(d, g).visible, *d[1:]), c)),
            "not its rows'",
        ),
        (flawed(ContrastiveDivergence, draw=stateful_draw), "state in the chains"),
    ],
)
def test_wrong_classes_fail_with_what_is_wrong(wrong, message):
    with pytest.raises(AssertionError, match=message):
        CHECKS[registry._group_of(type(wrong))](wrong)


class DeafSampler(Gaussian):
    def sample(self, field, generator):
        return field + torch.randn(field.shape, generator=generator)


class OnlyVisible(Gaussian):
    def log_partition(self, field):
        variance = self.variance.detach()
        return (variance * field.square() + (2 * torch.pi * variance).log()).sum(-1) / 2


@pytest.mark.parametrize(
    ("cls", "message"), [(DeafSampler, "sample disagrees"), (OnlyVisible, "not in log_partition")]
)
def test_check_units_moves_the_parameters_and_tries_the_hidden_role(cls, message):
    check_units(Gaussian(learn_variance=True))
    with pytest.raises(AssertionError, match=message):
        check_units(cls(learn_variance=True))
