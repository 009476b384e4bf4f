"""Processor time and peak memory of table/classifier on generated CSV files, by `fit` (Linux).

OMP_NUM_THREADS=1 python benchmarks/scale.py 100000 1000000
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor


def write_table(path, rows):
    """18 columns of numbers, one of two values and one of six, with three classes."""
    import numpy as np
    import pandas as pd
    from sklearn.datasets import make_classification

    values, labels = make_classification(rows, n_informative=10, n_classes=3, random_state=0)
    table = pd.DataFrame(values[:, :18].round(4)).add_prefix("x")
    table["flag"] = np.where(values[:, 18] > 0, "yes", "no")
    table["kind"] = np.array(list("abcdef"))[np.digitize(values[:, 19], [-2, -1, 0, 1, 2])]
    table.assign(label=labels).to_csv(path, index=False)


if __name__ == "__main__":
    for rows in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            # In another process, since a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_table, f"{folder}/t.csv", rows).result()
            fit = ["fit", "--config=table/classifier", "--data.path=t.csv", "--data.label=label"]
            process = subprocess.Popen([sys.executable, "-m", "rbmlab", *fit], cwd=folder)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            seconds = usage.ru_utime + usage.ru_stime
            print(f"{rows:,} rows: {seconds:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB")
