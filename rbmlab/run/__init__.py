"""A run: a config trained to a model, with its folder, its Trainers and its ranks."""
