"""What a layer is trained for, and the gradient of each objective."""
