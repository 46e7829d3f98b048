"""Finds the model, optimizers, inputs and config that the user did not name."""
