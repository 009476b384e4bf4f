"""Markov chains: Gibbs steps, where chains start, and drawing rows."""
