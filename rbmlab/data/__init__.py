"""From a data module to its splits and batches, for every kind of data."""
