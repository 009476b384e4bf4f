"""The kernels, which Numba compiles. `backend` says what they can do, and imports no Numba."""
