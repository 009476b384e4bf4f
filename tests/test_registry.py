"""The registry, and the guide to plugins."""

import re
import sys
from pathlib import Path

import pytest
import torch
import yaml

import rbmlab
from rbmlab import Penalty, Pretraining, RbmlabError, registry
from rbmlab.core.units import Gaussian

ROOT = Path(__file__).parent.parent
FIT = "fit --model.hidden_sizes [6] --model.epochs 1 --trainer.default_root_dir run"


@pytest.fixture(autouse=True)
def fresh_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    registry._points.cache_clear()
    yield
    registry._points.cache_clear()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a package on the path, with the files that pip would leave."""

    def install(package, code, group, **points):
        about = tmp_path / "site" / f"{package}-1.2.dist-info"
        about.mkdir(parents=True)
        (about / "METADATA").write_text(f"Name: {package}\nVersion: 1.2\n")
        entries = "".join(f"{name} = {package}:{cls}\n" for name, cls in points.items())
        (about / "entry_points.txt").write_text(f"[rbmlab.{group}]\n{entries}")
        (about.parent / f"{package}.py").write_text(f"import rbmlab\n{code}")
        monkeypatch.syspath_prepend(about.parent)
        monkeypatch.delitem(sys.modules, package, raising=False)
        registry._points.cache_clear()
        return about

    return install


SQUARE = '''
class Square(rbmlab.Penalty):
    """Squares things."""
    def mean_cost(self, q): return q.square().sum(-1)
'''


def test_a_broken_plugin_harms_only_runs_that_ask_for_it(install, cli, refused):
    install("shaky", "import no_such_module", "penalties", shaky="Anything")
    cli(f"{FIT} --model.penalty laplace")
    assert "No module named 'no_such_module'" in refused("fit --model.penalty shaky")
    listed = cli("plugins")
    assert re.search(r"shaky +shaky 1\.2 +BROKEN.*no_such_module", listed)
    assert re.search(r"ising +rbmlab-units 0\.1\.0 +Units that take the values -1 and \+1", listed)


def test_a_name_claimed_twice_names_both_packages(install, refused):
    for package in ("first", "second"):
        install(package, SQUARE, "penalties", square="Square")
    message = refused("fit --model.penalty square")
    assert "first" in message and "second" in message


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (SQUARE.replace("Square", "Thing"), "no subclass of rbmlab.Units"),
        (
            "class Thing(rbmlab.Units):\n def log_partition(self, f): return f.sum(-1)",
            "must define sample",
        ),
        (
            "class Thing(rbmlab.Units):\n def log_partition(self, f): return f\n def "
            "sample(self, f, g): return f",
            "Thing.log_partition returned shape",
        ),
    ],
)
def test_a_faulty_class_is_refused_before_training(code, message, install, refused):
    install("things", code, "units", thing="Thing")
    assert message in refused(f"{FIT} --model.visible_units thing") and not Path("run").exists()


def test_a_plugins_own_refusal_is_one_message(refused):
    assert "Groups of 4 do not divide 6" in refused(f"{FIT} --model.penalty group_lasso")
    assert (
        refused(f"{FIT} --model.penalty normal --model.penalty.scale 0")
        == "error: scale must be above 0, not 0.0.\n"
    )


def test_a_checkpoint_names_the_package_that_it_needs(install, cli, refused):
    about = install("squares", SQUARE, "penalties", square="Square")
    assert "Squares things" in cli("fit --model.penalty.help square")
    cli(f"{FIT} --model.penalty square --model.penalty.strength 2")
    saved = yaml.safe_load(Path("run/config.yaml").read_text())["model"]["penalty"]
    assert saved == {"class_path": "square", "init_args": {"strength": 2}}
    (about / "entry_points.txt").unlink()
    registry._points.cache_clear()
    assert "from the package squares, which is not installed" in refused("test --ckpt_path run")


def test_a_plugin_cannot_take_the_name_of_a_built_in(install, refused):
    install("squares", SQUARE, "penalties", l1="Square")
    message = refused("fit --model.penalty l1")
    assert "squares" in message and "rbmlab " in message and "both claim" in message
    with pytest.raises(RbmlabError, match="taken by the package rbmlab"):
        rbmlab.register("relu", type("Own", (Gaussian,), {}))


def test_a_class_from_a_notebook_is_registered_with_one_call():
    class Local(Penalty):
        def weight_cost(self, weight):
            return weight.square().sum() / 2

    with pytest.raises(RbmlabError, match=r"rbmlab\.register"):
        Pretraining(penalty=Local())
    rbmlab.register("local", Local)
    settings = [
        {"penalty": Local(0.1)},
        {"penalty": {"class_path": "local", "strength": 0.1}},
        {"weight_decay": 0.1},
    ]
    states = [
        rbmlab.fit(
            Pretraining([5], 1, centred=False, **own), rbmlab.create("datamodules", "digits")
        ).machine.state_dict()
        for own in settings
    ]
    torch.testing.assert_close(states[:2], states[2:] * 2)


def test_rbmlab_names_nothing_from_the_plugins():
    source = "".join(path.read_text() for path in (ROOT / "rbmlab").rglob("*.py")).lower()
    assert not re.findall(r"rbmlab[_-](?:penalties|units)|group_?lasso|poisson", source)
