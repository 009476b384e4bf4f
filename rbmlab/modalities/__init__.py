"""A package for each kind of data. The rest of rbmlab reaches one only through its `Encoder`."""
