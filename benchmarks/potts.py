"""The pairwise recipes through the command line, each with its time and memory.

python benchmarks/potts.py mutations ALIGNMENT SCAN [FLAGS OF FIT]
python benchmarks/potts.py contacts ALIGNMENT PAIRS [FLAGS OF FIT]
python benchmarks/potts.py samples ALIGNMENT ADABMDCA

SCAN has the columns `mutant` and `fitness`, and PAIRS the sites `i` and `j` that touch. ADABMDCA is
that package's command, in an environment of its own with Numba. It gets twice our time.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from rbmlab.io.alignments import read_alignment
from rbmlab.io.writers import write_fasta
from rbmlab.modalities.sequences.encoder import AlignmentEncoder
from rbmlab.modalities.sequences.identity import sequence_identity
from rbmlab.modalities.sequences.statistics import pearson, site_statistics

CHAINS = 10_240
PEER = "--device cpu --no-progress --strategy pcd --lr 0.3 --nsweeps 3 --target 0.999"
"""Several times quicker than its defaults."""


def rbmlab(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "rbmlab", *map(str, arguments)], check=True)
    return time.perf_counter() - start


def fit(recipe, alignment, run, *flags):
    places = f"--data.path={alignment}", f"--trainer.default_root_dir={run}"
    took = rbmlab("fit", f"--config={recipe}", *places, *flags)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"fit: {took:.0f} s, {peak:.2f} GB")
    return took


def mutations(run, alignment, scan, *flags):
    fit("sequences/potts", alignment, run, *flags)
    rbmlab("mutations", "--ckpt_path", run, "--mutants", scan, "--output", run / "effects.csv")


def contacts(run, alignment, pairs, *flags):
    fit("sequences/potts", alignment, run, *flags)
    rbmlab("contacts", "--ckpt_path", run, "--apart", 5, "--output", run / "contacts.csv")
    found, true = pd.read_csv(run / "contacts.csv"), pd.read_csv(pairs)
    for count in (multiple * found.j.max() for multiple in (1, 2, 3)):
        print(f"contacts: {len(found.head(count).merge(true)) / count:.3f} of the top {count}")


def samples(run, alignment, peer):
    took = fit("sequences/bmdca", alignment, run)
    took += rbmlab("sample", "--ckpt_path", run, "--count", CHAINS, "--output", run / "new.fasta")
    sequences = read_alignment(alignment).inputs
    encoder = AlignmentEncoder.fit(sequences, None)
    codes, size = encoder.codes(encoder.completed(sequences)), len(encoder.letters)
    wanted = site_statistics(codes, size, 1 / sequence_identity(codes, 0.8).neighbours)
    drawn = site_statistics(encoder.codes(read_alignment(run / "new.fasta").inputs), size)
    print(f"rbmlab: {pearson(wanted.connected, drawn.connected):.3f} in {took:.0f} s", flush=True)

    write_fasta(sequences, run / "family.fasta")
    command = [peer, "train", "-d", run / "family.fasta", "-o", run / "peer", *PEER.split()]
    subprocess.run(["timeout", str(round(2 * took)), *command], stdout=subprocess.DEVNULL)
    best = pd.read_csv(run / "peer/history.csv").pearson.max()
    print(f"adabmDCA: at best {best:.3f} in {2 * took:.0f} s, by its own log of its chains")


if __name__ == "__main__":
    task = {"mutations": mutations, "contacts": contacts, "samples": samples}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        task(Path(folder), *sys.argv[2:])
