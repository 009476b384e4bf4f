"""torchmetrics for RBMs. Each adds up over rows, so shards of any size give the same result."""
