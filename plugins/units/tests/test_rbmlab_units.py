import subprocess
import sys

import pytest
import torch
from rbmlab_units import Poisson, Spin
from sklearn.datasets import load_digits

import rbmlab
from rbmlab.testing import check_units


@pytest.mark.parametrize("units", [Spin(), Poisson(), Poisson(scale=16)])
def test_passes_the_checks(units):
    check_units(units)


def test_poisson_probabilities_are_torchs():
    field, counts = torch.tensor([0.3, -1.0, 2.0]), torch.tensor([1.0, 0.0, 9.0])
    found = counts @ field + Poisson().log_base(counts) - Poisson().log_partition(field)
    wanted = torch.distributions.Poisson(field.exp()).log_prob(counts).sum()
    assert found.item() == pytest.approx(wanted.item(), abs=1e-5)


@pytest.mark.parametrize("units", ["ising", "{class_path: poisson, scale: 4}"])
@pytest.mark.slow
def test_learns_digits_through_the_command_line(units, tmp_path):
    flags = [f"--model.visible_units={units}", "--model.hidden_sizes=[40]", "--model.lr=0.005"]
    flags += ["--trainer.max_epochs=8", f"--trainer.default_root_dir={tmp_path}"]
    command = [sys.executable, "-m", "rbmlab", "fit", "--config=digits/ls_dbn", *flags]
    subprocess.run(command, check=True)
    assert rbmlab.load(tmp_path).score(*load_digits(return_X_y=True)) > 0.9
