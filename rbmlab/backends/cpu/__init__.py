"""Part of `core` again, for Numba to compile. `backend` says what it can do, and imports no Numba.

    compiled, ladder, tuning, chains    the ways in: updates of an RBM or a network, and a `Walk`
    base, layer_job, workspace,         the memory and the arguments that Python prepares
      sources, optimisers
    plugins, answers                    what is taken over from a plugin, and what torch is asked
    records, table                      the structs in which Python passes all that
    loading, entry, threads             compiling what a run needs, and how threads share a call
    update, gather, labels, gradient,   an RBM's update: its phases, its gradient and its step
      penalties, step, shaping, weights
    backpropagation                     a network's update, from the same products and step
    gibbs, exchange, units/             chains, swaps and annealing; means and draws
    products, fixed_point, documents,   states times weights: in float32, in 16 bits, or by words
      nonzeros
    couplings, sweeps                   a pairwise machine's products and sweeps
    two_valued, flips                   its chains, where every unit has two values
    intrinsics, vectors, noise          pointers, vectors of 16 floats, and noise as a hash

- One call runs any phases of any number of updates. Torch takes its turn between two phases for
  some plugins, another optimiser, a hook or the other ranks.
- Between calls the weights, the moments and the chains are where the eager path keeps them, so a
  checkpoint resumes on either path. Each update takes one key from the stage's generator.
- No bit of a result depends on the threads, on how the calls are cut, or on whether a product was
  sparse or dense.
- The threads are torch's, from OpenMP. Numba's would be a second set that spins on the same cores,
  and has trouble with forks and with Python's threads.
- Kernels check no bounds. Matrices have spare rows and columns, which `workspace` provides.
"""
