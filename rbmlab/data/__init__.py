"""LightningDataModules, with their readers and preprocessing."""
