"""Samples, model.ckpt and report.html give no one's rows away."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rbmlab
from rbmlab.estimators import DBNRegressor, RBMTransformer, TopicModel
from tests.defaults.tables import (
    CLASSIFIER,
    RBM,
    SYNTHETIC,
    contents,
    customers,
    made_up,
    near,
    page,
    samples,
    saved,
    survey,
)
from tests.helpers import INTO, assert_same_weights, metrics, on_ranks

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "rows", "columns"),
    [("synthetic", 50, 12), ("synthetic", 120, 12), ("synthetic", 200, 30), ("rbm", 120, 12)],
)
def test_samples_of_a_small_table_are_no_nearer_than_new_rows_and_keep_its_relations(
    recipe, rows, columns, cli
):
    everyone = survey(rows + 2000, columns)
    real, new = everyone[:rows], everyone[rows:]
    cli(f"fit --config table/{recipe} --data.path {saved(real)} {INTO} run")
    drawn = samples(cli, count=2000)
    assert near(drawn, real) <= near(new, real) + 0.01
    found, wanted = (
        own.map(lambda cell: ord(cell[0])).clip(upper=70).corr() for own in (drawn, new)
    )
    assert (found - wanted).abs().mean(axis=None) < (np.eye(columns) - wanted).abs().mean(axis=None)
    assert "in all but" in page(cli)


LONG = "--model.epochs 600 --model.hidden_sizes [100] --model.sampler persistent"


def test_a_model_that_was_told_to_train_until_it_copies_is_not_saved_or_sampled(cli, refused):
    real = survey(60, 12)
    line = f"fit --config table/synthetic --data.path {saved(real)} {LONG}"
    assert "would give its training rows away" in refused(f"{line} {INTO} secret")
    assert not Path("secret/model.ckpt").exists()
    assert "rows away" in refused("sample --ckpt_path secret/last.ckpt")
    with pytest.raises(rbmlab.RbmlabError, match="rows away"):
        rbmlab.load("secret/last.ckpt").save("shared.ckpt")
    cli(f"{line} --data.public true {INTO} run")
    assert near(samples(cli), real) > 0.3


@pytest.mark.slow
def test_a_run_that_is_held_back_resumes_exactly_and_runs_on_two_ranks(cli):
    line = f"fit --config table/synthetic --data.path {saved(survey(60, 12))}"
    assert "held back" in cli(f"{line} {INTO} whole")
    cli(f"{line} --trainer.max_time 00:00:00:00 {INTO} parts")
    while not Path("parts/model.ckpt").exists():
        cli("fit --ckpt_path parts/last.ckpt")
    assert_same_weights("whole", "parts")
    on_ranks(2, f"{line} {INTO} run")
    assert near(samples(cli), survey(60, 12)) < 0.02


@pytest.mark.parametrize("names", [{}, {"name": "a", "email": "b", "phone": "c"}])
@pytest.mark.parametrize("fit", [SYNTHETIC, RBM])
def test_no_identifier_and_no_salary_is_in_samples_checkpoint_or_report(fit, names, cli):
    frame = customers()
    cli(f"{fit} {saved(frame.rename(columns=names))}")
    cli("test --ckpt_path run")
    (text, numbers), drawn = contents("run/model.ckpt"), samples(cli)
    text += page(cli) + drawn.to_csv()
    assert [*drawn] == [*frame.rename(columns=names)]
    assert not [own for own in frame.iloc[:, :3].to_numpy().ravel() if str(own) in text]
    assert not np.isin(frame[["phone", "salary"]], numbers).any()
    assert str(Path.cwd()) not in text


@pytest.mark.parametrize(
    "flags", ["", "--data.ignore [name,email,phone]", "--data.stream true"], ids=str
)
def test_a_persons_rows_stay_on_one_side(flags, small_chunks, cli):
    frame = customers(150).assign(amount=0)  # only the salary tells who it is
    flags += " --model.hidden_sizes [200] --finetune.prior 0 --finetune.dropout 0"
    cli(f"{CLASSIFIER} {saved(frame)} --data.label diagnosis {flags}")
    model = rbmlab.load("run").model_
    data = rbmlab.create("datamodules", model.config.data)
    data.use(0, model.schema)
    trained = np.concatenate([own[0].numpy() for own in data.train_dataloader()])[:, 0]
    assert (
        len(data.splits.held_out("test").rows) > 20
        and not np.isin(data.splits.held_out("test").rows.tensors()[0][:, 0], trained).any()
    )


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("patient", [f"P{n}" for n in range(12)]),
        ("customerID", range(500, 530)),
        ("Last Name", made_up(np.random.default_rng(0), 20)),
        ("x", [f"10.0.{n}.{100 + n}" for n in range(15)]),
        ("x", [f"(020) 555-{1000 + n}" for n in range(15)]),
        ("x", [f"code{n}" for n in range(120)]),
    ],
)
def test_other_identifiers_are_no_input(column, values):
    frame = pd.DataFrame({"size": np.arange(600) % 17, column: np.resize(values, 600)})
    assert [
        *RBMTransformer(2, n_iter=20, config="table/rbm", random_state=0).fit(frame).sample()
    ] == ["size"]


def test_ordinary_categories_survive(cli):
    rng = np.random.default_rng(0)
    towns = [f"{a} {b}" for a, b in made_up(rng, 80).reshape(40, 2)]
    frame = {
        "branch_name": rng.permutation(towns * 8),
        "postcode": rng.permutation(np.resize([f"{n * 397:05}" for n in range(25)], 320)),
        "store_id": rng.permutation(np.resize(np.arange(101, 131), 320)),
        "phone": rng.choice(["yes", "no"], 320),
        "customer": rng.choice(["new", "returning", "lapsed"], 320),
    }
    cli(f"{SYNTHETIC} {saved(frame)}")
    drawn = samples(cli, count=3000)
    assert {name: {*own} for name, own in drawn.items()} == {
        name: {*map(str, own)} for name, own in frame.items()
    }


@pytest.mark.parametrize(
    ("given", "wanted"),
    [("[diagnosis]", "salary amount"), ("'{name: false}'", "name salary diagnosis amount")],
)
def test_the_user_names_and_clears_identifiers(given, wanted, cli):
    cli(f"{SYNTHETIC} {saved(customers(30, 20))} --data.identifiers {given}")
    assert rbmlab.load("run").model_.schema.encoder.used == wanted.split()


def test_an_empty_list_clears_all_identifiers(cli):
    cli(f"{SYNTHETIC} {saved(customers(30, 20))} --data.identifiers []")
    assert samples(cli).name.isin(customers(30, 20).name).all()


@pytest.mark.parametrize("as_label", ["", "--data.label job"])
@pytest.mark.parametrize(("rare", "wanted"), [(1, set()), (20, {"_rare_"})])
def test_rare_categories_are_pooled_and_cannot_be_given(rare, wanted, as_label, cli, refused):
    jobs = [f"astronaut{n}" for n in range(rare)] + ["cook", "nurse"] * 100
    cli(f"{SYNTHETIC} {saved({'job': jobs, 'age': np.arange(len(jobs)) % 40})} {as_label}")
    assert {*samples(cli).job} == {"cook", "nurse"} | wanted
    assert "astronaut" not in contents("run/model.ckpt")[0] + page(cli)
    assert "'astronaut0'" in refused("sample --ckpt_path run --given job=astronaut0")


def test_a_gap_is_never_filled_with_the_pool():
    frame = pd.DataFrame({"job": [*map("j{}".format, range(40)), *"ab" * 25], "x": 1.0})
    model = RBMTransformer(2, n_iter=2, config="table/rbm", random_state=0).fit(
        pd.concat([frame] * 2)
    )
    assert {*model.impute(frame.assign(job=None)).job} <= {"a", "b"}


def test_nothing_but_the_name_of_an_unused_column_is_stored():
    frame = customers(200, 1).astype({"name": "category"})
    frame["diagnosis"] = frame.diagnosis.astype(
        pd.CategoricalDtype(["none", "gout", "asthma", "hiv"])
    )
    RBMTransformer(2, n_iter=1, config="table/rbm", random_state=0).fit(frame[:150]).save("m.ckpt")
    text = contents("m.ckpt")[0]
    assert "name" in text.split() and not [own for own in [*frame.name, "hiv"] if own in text]


@pytest.mark.parametrize(
    "make",
    [
        lambda: RBMTransformer(2, n_iter=1, config="table/synthetic", random_state=0),
        lambda: RBMTransformer(2, n_iter=1, config="table/rbm", random_state=0),
        lambda: RBMTransformer(2, n_iter=1),
        lambda: DBNRegressor([4], pretrain_epochs=1, finetune_epochs=1),
    ],
)
@pytest.mark.parametrize("tail", [0.2, 2])
def test_no_knot_or_bound_is_a_single_rows(make, tail):
    rng = np.random.default_rng(0)
    pay = 40_000 * np.exp(tail * rng.normal(size=300))
    pay[0] = 1.2345e12
    frame = pd.DataFrame({"pay": pay, "age": rng.integers(20, 60, 300)})
    make().fit(frame, frame.age).save("m.ckpt")
    numbers = contents("m.ckpt")[1]
    assert not np.isclose(numbers[:, None], pay, rtol=1e-9, atol=0).any()
    assert not np.isclose(numbers, pay[0], rtol=0.01).any()


def test_the_knots_of_a_networks_pieces_are_no_single_rows():
    values = np.random.default_rng(0).normal(size=(200, 1))
    model = DBNRegressor([4], pretrain_epochs=1, finetune_epochs=1).fit(values, values[:, 0])
    starts = model.machine_.network[0][0].ramps[0].numpy()
    assert len(starts) > 5 and not np.isin(starts, model.preprocess(values)).any()


def test_a_checkpoint_alone_names_no_folder_but_its_run_finds_the_data(cli, refused, monkeypatch):
    Path("of_jo").mkdir(), Path("work").mkdir()
    data = Path(saved(customers(), "of_jo/t.csv")).absolute()
    monkeypatch.chdir("work")
    cli(f"{RBM} {data}")
    assert "of_jo" not in contents("run/model.ckpt")[0]
    cli("test --ckpt_path run")
    assert metrics("run") and "of_jo" not in page(cli)
    assert "would overwrite" in refused(f"sample --ckpt_path run --output {data}")


def test_the_report_shows_errors_by_column_and_rows_only_when_asked(cli):
    cli(f"{RBM} {saved(customers())}")
    plain, asked = page(cli), page(cli, "--show_rows")
    assert "Reconstruction errors" in plain and "above the first layer's" not in plain
    assert "above the first layer's" in asked


def test_a_pickle_holds_no_training_row():
    values = np.random.default_rng(0).normal(size=(50, 3))
    model = RBMTransformer(2, n_iter=1, visible_units="gaussian").fit(values)
    stored = pickle.dumps(model)
    assert not [row for row in model.preprocess(values) if row.tobytes() in stored]


def notes(count=58):
    rng, words = (
        np.random.default_rng(0),
        ["dose", "pain", "rest", "diet", "week", "review", "clinic", "tablet"],
    )
    secrets = [f"{name.lower()} {rng.integers(10**8, 10**9)}" for name in made_up(rng, count)]
    return secrets, [f"{own} {' '.join(rng.choice(words, 12))}" for own in secrets]


def test_topics_are_fewer_than_documents_and_hold_no_rare_word(cli):
    secrets, texts = notes()
    Path("t.txt").write_text("\n".join(texts))
    cli(f"fit --config text/topics --data.path t.txt {INTO} run")
    text = contents("run/model.ckpt")[0] + page(cli) + samples(cli, count=20).to_csv()
    assert not [word for word in " ".join(secrets).split() if word in text]
    assert 1 < len(rbmlab.load("run").topics()) <= len(texts) / 5
    quoted = page(cli, "--show_rows")
    assert any(secret.split()[0] in quoted for secret in secrets)


def test_a_word_of_one_persons_many_documents_is_rare():
    secrets, texts = notes(20)
    frame = pd.DataFrame({"patient": np.arange(20).repeat(6), "text": np.repeat(texts, 6)})
    frame["text"] += [" pain" * (n % 6) for n in range(120)]
    assert not {*TopicModel(epochs=1).fit(frame).vocabulary_} & {*" ".join(secrets).split()}


def test_a_model_of_two_documents_shows_its_owner_topics_and_is_not_saved():
    model = TopicModel(2).fit(["the moon has an orbit", "bread and soup"])
    assert "moon" in model.vocabulary_
    with pytest.raises(rbmlab.RbmlabError, match="rows away"):
        model.save("m.ckpt")


@pytest.mark.slow
def test_a_table_with_many_gaps_is_held_to_the_same_line(cli, refused):
    def holed(rows):
        return rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2)

    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=300)
    alike = pd.DataFrame(kind[:, None] + 0.4 * rng.normal(size=(300, 4))).add_prefix("x")
    alike = alike.assign(**{name: np.array([*"abc"])[kind] for name in "pqrs"})
    cli(f"{RBM} {saved(holed(alike))} {INTO} run")
    assert len(samples(cli, count=10)) == 10
    line = f"fit --config table/synthetic --data.path {saved(holed(survey(60, 12)))} {LONG}"
    assert "would give its training rows away" in refused(f"{line} {INTO} secret")
