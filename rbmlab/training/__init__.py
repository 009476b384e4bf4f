"""The one training loop and its stages. None of it knows Lightning."""
