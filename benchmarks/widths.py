"""What wide tables, wide categories and many classes cost (Linux). Each case has its own process.

python benchmarks/widths.py
"""

import multiprocessing
import resource
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

ROUNDS = 3


def categories(rows, sizes):
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    cells = {f"c{n}": rng.permutation(np.arange(rows) % size) for n, size in enumerate(sizes)}
    return pd.DataFrame(cells).map("v{}".format)


def numbers(rows, columns):
    import numpy as np
    import pandas as pd

    return pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns))).add_prefix("x")


def classifier(table, epochs=1):
    from rbmlab.estimators import DBNClassifier

    model = DBNClassifier([100], pretrain_epochs=epochs, finetune_epochs=1, random_state=0)
    return model.fit(table, [n % 2 for n in range(len(table))])


def wide_beside(narrow):
    from rbmlab.estimators import RBMTransformer

    config = {"data.public": True, "data.identifiers": {"c0": False}}  # its categories are rare
    model = RBMTransformer(100, batch_size=100, n_iter=5, random_state=0, config=config)
    return partial(model.fit, categories(4000, [1000] + [3] * narrow))


def one_row(make, *shape):
    table = make(*shape)
    return partial(classifier(table).predict, table[:1])


def many_columns():
    return partial(classifier, numbers(200, 3000))


def many_classes():
    from rbmlab.estimators import DBNClassifier

    config = {"finetune": None, "model.label": {}}
    model = DBNClassifier([100], pretrain_epochs=1, config=config, random_state=0)
    table, labels = numbers(10_000, 20), [n % 1000 for n in range(10_000)]
    return lambda: model.fit(table, labels).transform(table)


def gain():
    import numpy as np
    import scipy.sparse

    from rbmlab.modalities.text.encoder import information_gain

    counts = scipy.sparse.random_array((5000, 50_000), density=0.002, rng=0, format="csr")
    return partial(information_gain, counts, np.arange(5000) % 1000)


CASES = {
    "five epochs on 4,000 rows, one column of 1,000 categories": partial(wide_beside, 0),
    "the same beside 200 columns of three": partial(wide_beside, 200),
    "predicting one row of 300 numbers": partial(one_row, numbers, 200, 300),
    "predicting one row of 300 categories": partial(one_row, categories, 200, [3] * 300),
    "one epoch of each stage on 200 rows of 3,000 numbers": many_columns,
    "an epoch and features of 10,000 rows, with a label block of 1,000 classes": many_classes,
    "information gain of 5,000 documents, 50,000 words and 1,000 classes": gain,
}


def measure(name):
    """The median time after a first call, which pays for imports, and the peak memory."""
    warnings.simplefilter("ignore")
    work, times = CASES[name](), []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


if __name__ == "__main__":
    for name in CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(measure, name).result()
        print(f"| {name} | {seconds:.3f} | {peak / 1e9:.2f} |", flush=True)
