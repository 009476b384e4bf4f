"""Sources that are read a piece at a time, and the rows that training keeps of them on disk."""
