"""The LightningModules, which drive the training loop from public hooks."""
