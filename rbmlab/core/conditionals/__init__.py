"""What predicts the cells of a row from its others, without a chain."""
