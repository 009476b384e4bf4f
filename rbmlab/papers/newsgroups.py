"""The second paper's figures: reconstruction error, and retrieval beside tf-idf and LDA."""

from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import torch
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import TfidfTransformer
from torch import Tensor

from rbmlab.config.merging import PlainConfig, merge
from rbmlab.config.recipes import read_config
from rbmlab.data.prepare import Splits
from rbmlab.data.rows import Rows
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import results
from rbmlab.modalities.text.metrics import Retrieval
from rbmlab.papers.cache import ResultCache, Work
from rbmlab.papers.tables import Chart, ResultTable
from rbmlab.sweeps.running import train_singly
from rbmlab.sweeps.trials import full_config, splits_of

PAPERS_LABEL = {"model.label": {"code": "binary", "bits": 5, "weight": 1}}
QUICK = {"model.epochs": 2, "model.hidden_sizes": [8], "data.vocabulary": 100}

NOTE = (
    "Mean ± deviation over {seeds} seeds. RSM and sRSM share the settings of `newsgroups/plain`. "
    "Departures from the paper: counts are round(log(1 + n)), and training uses Adam on centred "
    "gradients, with a falling rate."
)


@dataclass
class Newsgroups:
    """The recipe newsgroups/plain, without and with the paper's five label bits."""

    cache: ResultCache
    quick: bool

    def reconstruction(self) -> ResultTable:
        rows = {
            method: {
                str(epoch + 1): [1000 * run["errors"][epoch] for run in runs]
                for epoch in range(len(runs[0]["errors"]))
            }
            for method, runs in self._models.items()
        }
        table = ResultTable("Reconstruction error by epoch, x 1,000", "Method", rows, self._note)
        table.picture = Chart.of(table, "epoch", "squared error a word, x 1,000", numeric=True)
        table.note += " Errors are on 1,000 training documents, whose labels are inferred."
        table.shown = ["1", "2", "3", "5", "7", "10"]
        return table

    def retrieval(self) -> ResultTable:
        curves: dict[str, list[Metrics]] = {}
        baselines = [*self._runs("tf-idf", _tfidf), *self._runs("LDA", _lda)]
        for run in [*self._models["RSM"], *self._models["sRSM"], *baselines]:
            for name, metrics in run["curves"].items():
                curves.setdefault(name, []).append(metrics)
        depths = [key.rpartition("_")[2] for key in curves["RSM"][0] if key.startswith("precision")]
        rows = {
            f"{name}: {kind}": {k: [run[f"{kind}_at_{k}"] for run in runs] for k in depths}
            for kind in ("precision", "recall")
            for name, runs in curves.items()
        }
        lines = {
            name: (
                [fmean(seeds) for seeds in rows[f"{name}: recall"].values()],
                [*rows[f"{name}: precision"].values()],
            )
            for name in curves
        }
        note = self._note + (
            " Columns are documents retrieved. Each test document ranks the training documents by "
            "cosine similarity, and its label never reaches a model. LDA is scikit-learn's, "
            "untuned, after at most five online passes, with as many topics as the RSM has units, "
            "on the square roots of its proportions."
        )
        chart = Chart(lines, "recall", "precision", log=True)
        shown = ["1", "4", "16", "64", "256", "1024"]
        return ResultTable("Retrieval on 20 Newsgroups", "Method", rows, note, 3, chart, shown)

    @property
    def _seeds(self) -> int:
        return 2 if self.quick else 5

    @property
    def _note(self) -> str:
        return NOTE.format(seeds=self._seeds) + (" This is the quick size." if self.quick else "")

    @cached_property
    def _models(self) -> dict[str, list[Any]]:
        return {"RSM": self._runs("RSM", _rsm), "sRSM": self._runs("sRSM", _rsm, PAPERS_LABEL)}

    def _runs(self, name: str, work: Work, changes: PlainConfig | None = None) -> list[Any]:
        config = merge(merge({}, read_config("newsgroups/plain")), QUICK if self.quick else {})
        config = merge(config, changes or {}) | {"trainer": {}}
        configs = [full_config(config | {"seed_everything": seed}) for seed in range(self._seeds)]
        return self.cache.map(f"20 Newsgroups: {name}", work, configs)


def _train_and_test(splits: Splits) -> tuple[Rows, Rows]:
    return splits.train, splits.held_out("test").rows


def _curve(train: Rows, test: Rows, index: Any, queries: Any) -> Metrics:
    """Precision and recall, from the features of the training and of the test documents."""
    metric = Retrieval(torch.as_tensor(index).float().cpu(), train.labels)
    metric.update(torch.as_tensor(queries).float().cpu(), test.labels)
    return results(metric)


def _rsm(config: PlainConfig, device: torch.device) -> PlainConfig:
    model, splits = train_singly(config, device)
    train, test = _train_and_test(splits)
    curve = partial(_curve, train, test)
    index, queries = model.apply(model.machine.features, train), model.features_of(test)
    errors = [row["layer1/train/reconstruction_error"] for row in model.history]
    if model.machine.label is None:
        return {"errors": errors, "curves": {"RSM": curve(index, queries)}}

    def at_zero(rows: Rows) -> Tensor:
        return model.apply(lambda words, _: model.machine.layers[0].phase(words).activity, rows)

    curves = {
        "sRSM, label units at zero": curve(at_zero(train), at_zero(test)),
        "sRSM, at zero in queries alone": curve(index, at_zero(test)),
        "sRSM, inferred labels": curve(index, queries),
    }
    return {"errors": errors, "curves": curves}


def _tfidf(config: PlainConfig, device: torch.device) -> PlainConfig:
    train, test = _train_and_test(splits_of(config))
    tfidf = TfidfTransformer().fit(train.blocks["words"])
    index, queries = (tfidf.transform(rows.blocks["words"]).toarray() for rows in (train, test))
    return {"curves": {"tf-idf": _curve(train, test, index, queries)}}


def _lda(config: PlainConfig, device: torch.device) -> PlainConfig:
    train, test = _train_and_test(splits_of(config))
    lda = LatentDirichletAllocation(
        config["model"]["hidden_sizes"][0],
        learning_method="online",
        batch_size=500,
        max_iter=min(5, config["model"]["epochs"]),
        random_state=config["seed_everything"],
    )
    index, queries = lda.fit_transform(train.blocks["words"]), lda.transform(test.blocks["words"])
    return {"curves": {"LDA": _curve(train, test, index**0.5, queries**0.5)}}
