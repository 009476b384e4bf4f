"""Many runs at once: sweeps, and the papers' tables."""
