"""What is done with a trained model: predicting, sampling, imputing and searching."""
