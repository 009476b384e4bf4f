"""The one training loop, its stages and its updates. None of it knows Lightning."""
