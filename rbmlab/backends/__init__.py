"""Who computes an update or a Gibbs step."""
