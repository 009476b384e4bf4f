"""Part of `core` again, for Numba to compile. `backend` says what it can do, and imports no Numba.

    compiled, chains                    the two ways in: an `Update`, and a `Walk`
    job, workspace, optimisers          the memory and the arguments that Python prepares
    records                             the structs in which it passes them
    entry, threads                      the one compiled function, and how threads share it
    update, gradient, step, weights     an update's phases, its gradient and its step
    shaping                             a step that ordered bins share, or that offsets the biases
    gibbs, units, rectified             chains, swaps and annealing; means and draws
    products                            states times weights, sparse or dense
    intrinsics, vectors, noise          pointers, vectors of 16 floats, and noise as a hash

- One call runs any phases of any number of updates. Torch takes its turn between two phases for a
  plugin's penalty, a label block, another optimiser, a hook or the other ranks.
- Between calls the weights, the moments and the chains are where the eager path keeps them, so a
  checkpoint resumes on either path. Each update takes one key from the stage's generator.
- No bit of a result depends on the threads, on how the calls are cut, or on whether a product was
  sparse or dense.
- The threads are torch's, from OpenMP. Numba's would be a second set that spins on the same cores,
  and has trouble with forks and with Python's threads.
- Kernels check no bounds. Matrices have spare rows and columns, which `workspace` provides.
"""
