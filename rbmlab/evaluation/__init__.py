"""Measuring a model: metrics, likelihood and signs of failure."""

Metrics = dict[str, float]
