"""table/classifier beside scikit-learn's MLPClassifier with standard scaling, on the same rows.

    python benchmarks/tables.py FILE[:LABEL[:TEST_FILE]] ...

Without a test file, each seed shuffles the rows and holds out another fifth of them.
"""

import sys
import warnings

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rbmlab
from rbmlab.estimators import DBNClassifier

SEEDS = 5


def read(path, label):
    examples = rbmlab.create("datamodules", "table", path=path, label=label).examples
    return examples.inputs, examples.labels.astype(str)


def accuracies(seed, path, label=None, test_path=None):
    inputs, labels = read(path, label)
    if test_path is None:
        split = train_test_split(inputs, labels, test_size=0.2, stratify=labels, random_state=seed)
        inputs, test_inputs, labels, test_labels = split
    else:
        test_inputs, test_labels = read(test_path, label)
    peer = make_pipeline(StandardScaler(), MLPClassifier(random_state=seed))
    models = DBNClassifier(random_state=seed), peer
    return [model.fit(inputs, labels).score(test_inputs, test_labels) for model in models]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    means = []
    for source in sys.argv[1:]:
        results = np.array([accuracies(seed, *source.split(":")) for seed in range(SEEDS)])
        means.append(results.mean(0))
        print(f"{source}: rbmlab {means[-1][0]:.2%}, MLPClassifier {means[-1][1]:.2%}")
    print("mean: rbmlab {:.2%}, MLPClassifier {:.2%}".format(*np.mean(means, 0)))
