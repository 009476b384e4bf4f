"""Sources that are read a chunk at a time. A stream changes where batches come from, and no more.

    source                  `data.stream`: a sample stands for the rows wherever all are not needed
    chunks                  the batches of its ordinary `Reader`, as frames
    reservoir, column_stats the first pass, which keeps the sample
    spill                   the second pass, which keeps a rank's preprocessed rows on disk
    windows                 shuffles those rows into batches
    mapping                 one pass for `predict`, `score` and `impute`

The cuts and the sample's sizes are part of the checkpoint format, since a stored run finds its test
rows by them.
"""
