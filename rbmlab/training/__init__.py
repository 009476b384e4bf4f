"""The LightningModules, the run of stages, and checkpoints."""
