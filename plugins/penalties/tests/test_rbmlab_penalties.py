import json
import subprocess
import sys

import pytest
import torch
from rbmlab_penalties import GroupLasso, Normal

from rbmlab.testing import check_penalty


@pytest.mark.parametrize("penalty", [Normal(), GroupLasso(group_size=3)])
def test_passes_the_checks(penalty):
    check_penalty(penalty)


def test_normal_has_its_worked_value_and_gradient():
    weight = torch.tensor([[1, -0.5], [-1, 2], [0.5, 0.25]], requires_grad=True)
    bias = torch.tensor([-0.4, 0.2], requires_grad=True)
    rows = torch.tensor([[1.0, 0, 1], [0, 1, 1]])
    value = Normal(1, 0.05, 0.5).mean_cost((rows @ weight + bias).sigmoid().mean(0))
    value.backward()
    found = [value.item(), *bias.grad.tolist(), weight.grad[0, 0].item()]
    assert found == pytest.approx([-0.852427, 0.189412, 0.143281, 0.090336], abs=2e-6)


def test_group_lasso_adds_the_norms_of_the_groups():
    cost = GroupLasso(group_size=2).row_cost(torch.tensor([[0.3, 0.4, 0.0, 1.0]]))
    assert cost.tolist() == pytest.approx([1.5])


@pytest.mark.slow
def test_both_lower_the_activity_through_the_command_line(tmp_path):
    both = "[{class_path: normal, strength: 0.3}, {class_path: group_lasso, strength: 0.1}]"
    fit = ["fit", "--model.hidden_sizes=[20]", "--model.epochs=10", "--model.penalty=combined"]
    fit += [f"--model.penalty.penalties={both}", f"--trainer.default_root_dir={tmp_path}"]
    for command in (fit, ["test", f"--ckpt_path={tmp_path}"]):
        subprocess.run([sys.executable, "-m", "rbmlab", *command], check=True)
    assert json.loads((tmp_path / "metrics.json").read_text())["test/mean_activity"] < 0.2
