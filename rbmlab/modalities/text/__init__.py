"""Documents as bags of words, with their topics and their search."""
