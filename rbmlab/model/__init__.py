"""The fitted model: its checkpoint, and predicting, sampling, imputing and scoring with it."""
