"""Users' files as DataFrames, arrays or documents."""
