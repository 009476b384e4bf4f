"""The kernels in other processes and threads, on other processors, and their cache."""

import copy
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from joblib import Parallel, delayed
from torch.testing import assert_close

import rbmlab
from rbmlab import Label
from rbmlab.backends.eager import Update
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.penalties import CrossEntropy, L1Squared, Laplace
from rbmlab.core.random import seeded
from rbmlab.core.ranks import Ranks
from rbmlab.core.samplers.base import ContrastiveDivergence, Persistent
from rbmlab.core.units import DoubleReLU
from rbmlab.data.batches import IndexedBatches
from rbmlab.data.rows import Rows
from rbmlab.estimators import RBMTransformer
from tests.backends.helpers import model, rows_for, update_on
from tests.backends.test_updates import Everything, Replay, state_of
from tests.helpers import finish, output, start

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")]

BITS = np.random.default_rng(0).random((300, 150)) < 0.2
COMPILE = "from rbmlab.backends.cpu import loading, step; loading.load(step.step)"


def components(seed, threads=2):
    """Of a model large enough for the kernels to use those threads."""
    torch.set_num_threads(threads)
    try:
        return (
            RBMTransformer(250, batch_size=100, n_iter=3, random_state=seed).fit(BITS).components_
        )
    finally:
        torch.set_num_threads(1)


def python(*arguments, cwd=None, **environment):
    options = {"env": os.environ | environment, "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, *arguments], cwd=cwd, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_threads_and_joblib_give_the_results_of_single_fits():
    wanted = [components(seed, 1) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(components, range(4))), wanted, rtol=0, atol=0)
    assert_close(Parallel(2)(map(delayed(components), range(4))), wanted, rtol=0, atol=0)


class Gathered(Replay):
    """All ranks' draws."""

    def draw(self, rbm, data, chains, generator):
        parts = Ranks.current().gather(self.drawn(len(Ranks.current().share(data.field))))
        return rbm.phase({k: torch.cat([own[k] for own in parts]) for k in parts[0]}), chains


@torch.no_grad()
def _compare_with_one_eager_process():
    dist.init_process_group("gloo")
    ranks = Ranks.current()
    for visible, hidden, label, sampler, penalty in [
        ([[4, 4]], (DoubleReLU, 19), None, Persistent(), L1Squared()),
        ([21], 19, None, ContrastiveDivergence(), Laplace()),
        ([5, [3, 2]], 19, None, Persistent(), CrossEntropy(decay=0.5)),
        (["21"], 19, Label(weight=2, discriminative=3), Persistent(), Everything()),
    ]:
        for size in (7, 1):  # uneven shares, and fewer rows than ranks
            rbm, settings = model(visible, hidden, label), {"centred": True, "momentum": 0.5}
            rows = Rows(rows_for(rbm, size), torch.arange(size) % 3)
            compiled = update_on(rbm, sampler, copy.deepcopy(penalty), ranks=ranks, **settings)
            eager = update_on(copy.deepcopy(rbm), Gathered(compiled), penalty, Update, **settings)
            mine = rows.take(ranks.share(torch.arange(size)))
            chains = compiled.objective.start(Batch(mine.blocks, size, mine.labels), seeded())
            for _ in range(3):
                chains = compiled(IndexedBatches(rows, torch.arange(size), [0, size], None), chains)
                eager([Batch(rows.blocks, size, rows.labels)], {})
                assert_close(state_of(compiled), state_of(eager), atol=1e-4, rtol=1e-4)


def test_three_ranks_make_the_step_of_one_eager_process():
    assert finish(start(_compare_with_one_eager_process, ranks=3)) == [0] * 3, output()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs AVX2")
def test_all_holds_with_avx2_alone():
    here, avx2 = Path(__file__).parent, {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}
    python("-c", "from rbmlab.backends.cpu.vectors import AVX512; assert not AVX512", **avx2)
    files = [here / f"test_{name}.py" for name in ("updates", "draws", "tuning")]
    assert " passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, **avx2)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")
def test_the_products_compile_for_avx512():
    code = "from rbmlab.backends.cpu import fixed_point as f, loading, products, vectors\n"
    code += "loading.load(f.multiply_fixed, products.multiply); assert vectors.AVX512"
    features = "+avx2,+avx512f,+avx512bw"
    python("-c", code, NUMBA_CPU_NAME="skylake-avx512", NUMBA_CPU_FEATURES=features)


def test_compiling_is_announced_and_cached_until_the_kernels_the_cache_or_the_processor_change():
    shutil.copytree(Path(rbmlab.__file__).parent, "rbmlab", ignore=shutil.ignore_patterns("*.nb?"))
    assert python("-c", COMPILE).count("Compiling the kernels") == 1
    assert not python("-c", COMPILE)
    for cached in Path("rbmlab").rglob("*.nb?"):
        cached.write_bytes(b"" if cached.suffix == ".nbi" else cached.read_bytes()[:1000])
    assert "Compiling the kernels" in python("-c", COMPILE) and not python("-c", COMPILE)
    [code] = Path("rbmlab").rglob("*.nbc")
    code.write_bytes(code.read_bytes()[:1000])
    assert "Compiling the kernels" in python("-c", COMPILE)
    python("-c", COMPILE, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert len([*Path("rbmlab").rglob("*.nbi")]) == 2  # unlike processors share no file
    with Path("rbmlab/backends/cpu/step.py").open("a") as file:
        file.write("# changed\n")
    assert "Compiling the kernels" in python("-c", COMPILE)


def test_without_a_place_for_the_cache_it_compiles_and_names_the_cure():
    shutil.copytree(
        Path(rbmlab.__file__).parent, "rbmlab", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in ("rbmlab/backends/cpu/__pycache__", "cache"):  # files, which stop even root
        Path(blocked).touch()
    assert "NUMBA_CACHE_DIR" in python(
        "-c", COMPILE, NUMBA_CACHE_DIR="", HOME=str(Path("cache").absolute())
    )
