"""A bundle's data as dataclasses, with a module for each section."""
