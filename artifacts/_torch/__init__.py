"""Torch's private interfaces, and its modules, tensors and generators."""
