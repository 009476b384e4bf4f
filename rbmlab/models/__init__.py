"""The fitted model: its files, and predicting, sampling, imputing and searching with it."""
