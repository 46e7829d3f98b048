"""Keeps our imports and the user's apart, where a project has a module with a library's name.

These files load before anything guards an import. So they import only what Python has loaded
before it reads `sys.path`, which leaves out even `typing` and `__future__`.
"""
