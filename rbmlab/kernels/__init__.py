"""The compiled update and Gibbs step. `choice` decides for them, and alone imports no Numba."""
