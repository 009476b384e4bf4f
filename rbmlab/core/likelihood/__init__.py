"""The probability of rows: their scores, log Z, and which values make a row unlikely."""
