"""The mathematics of restricted Boltzmann machines, on torch alone."""
