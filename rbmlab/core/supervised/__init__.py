"""The fine-tuned network, its heads, and its gradient."""
