"""Writes one bundle, stage by stage."""
