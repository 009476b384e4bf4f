"""The LightningDataModules: the standard data sets, and users' tables and texts."""
