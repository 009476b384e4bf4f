"""`core/units` again: each kind's means, draws and log-partition function, for some rows."""
