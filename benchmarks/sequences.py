"""The recipe sequences/protein on lattice proteins and on the Kunitz domain.

python benchmarks/sequences.py FOLDER lattice|kunitz [FLAGS OF FIT]
python benchmarks/sequences.py FOLDER reweighting

The folder holds the alignments of Tubiana, Cocco and Monasson's PGM as lattice.fasta and
kunitz.fasta, with lattice-fitness.txt, and the pairs i, j that touch in kunitz-contacts.csv.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import pearsonr, spearmanr

import rbmlab
from rbmlab.cli.main import main
from rbmlab.io.alignments import read_alignment
from rbmlab.io.writers import write_fasta
from rbmlab.modalities.sequences.encoder import AlignmentEncoder
from rbmlab.modalities.sequences.identity import sequence_identity
from rbmlab.modalities.sequences.statistics import pearson, site_statistics

TEST_ROWS, SAMPLES, WILD_TYPES = 10_000, 10_000, 100


def fitted(run, *flags):
    start = time.perf_counter()
    main(["fit", "--config=sequences/protein", f"--trainer.default_root_dir={run}", *flags])
    print(f"fit took {time.perf_counter() - start:.0f} s")
    main(["test", f"--ckpt_path={run}"])
    return rbmlab.load(run)


def lattice(folder, run, flags):
    sequences = read_alignment(folder / "lattice.fasta").inputs
    write_fasta(sequences[:-TEST_ROWS], run / "train.fasta")
    write_fasta(test := sequences[-TEST_ROWS:], run / "test.fasta")
    files = f"--data.path={run}/train.fasta", f"--data.test_path={run}/test.fasta"
    model = fitted(run, *files, "--data.reweight=null", *flags)
    scores, fitness = model.score_samples(test), np.loadtxt(folder / "lattice-fitness.txt")
    for measure in (pearsonr, spearmanr):
        print(
            f"{measure.__name__} with the fitness: {measure(scores, fitness[-TEST_ROWS:])[0]:.3f}"
        )


def kunitz(folder, run, flags):
    model = fitted(run, f"--data.path={folder}/kunitz.fasta", *flags)
    sites, sequences = model.model_.schema.encoder, read_alignment(folder / "kunitz.fasta").inputs
    hits = model.contacts(5).head(sites.length).merge(pd.read_csv(folder / "kunitz-contacts.csv"))
    print(f"contacts: {len(hits) / sites.length:.3f} of the top {sites.length}")

    codes, size = sites.codes(sequences), len(sites.letters)
    wanted = site_statistics(codes, size, 1 / sequence_identity(codes, 0.8).neighbours)
    drawn = sites.codes(model.sample(SAMPLES, random_state=0))
    for count in (2000, 5000, SAMPLES):
        found = map(pearson, wanted, site_statistics(drawn[:count], size))
        print("{:,} samples: one site {:.3f}, two sites {:.3f}".format(count, *found))

    shares = pd.DataFrame(
        wanted.single.view(-1, size), range(1, sites.length + 1), [*sites.letters]
    )
    cysteines, margins = shares.index[shares.C > 0.5], []
    whole = [sequence for sequence in sequences if all(sequence[at - 1] == "C" for at in cysteines)]
    for wild in whole[:: len(whole) // WILD_TYPES][:WILD_TYPES]:
        for at, effects in model.mutations(wild).set_index("to").groupby("position").effect:
            if at in cysteines and (seen := shares.loc[at, effects.index] > 0).nunique() == 2:
                margins.append(effects[seen].median() - effects[~seen].max())
    print(
        f"cysteines {[*cysteines]}: the median seen residue leads the best unseen one in "
        f"{np.mean(np.array(margins) >= 0):.1%} of {len(margins)} cases, by "
        f"{np.median(margins):.2f} nats as a rule and by {min(margins):.2f} at least"
    )


def reweighting(folder, *_):
    """100,000 Kunitz sequences with a tenth of their sites changed, alone and six end to end."""
    sequences, rng = read_alignment(folder / "kunitz.fasta").inputs, np.random.default_rng(0)
    known = AlignmentEncoder.fit(sequences, "protein").codes(sequences)
    for copies in (1, 6):
        codes = np.tile(known[rng.integers(len(known), size=100_000)], copies)
        for site in codes.T:
            site[rng.integers(len(site), size=10_000)] = rng.integers(20, size=10_000)
        start = time.perf_counter()
        effective = (1 / sequence_identity(codes, 0.8).neighbours).sum()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        took = time.perf_counter() - start
        print(
            f"{codes.shape[1]} sites: {effective:,.0f} effective, {took:.0f} s, peak {peak:.2f} GB"
        )


if __name__ == "__main__":
    task = {"lattice": lattice, "kunitz": kunitz, "reweighting": reweighting}[sys.argv[2]]
    with tempfile.TemporaryDirectory() as run:
        task(Path(sys.argv[1]), Path(run), sys.argv[3:])
