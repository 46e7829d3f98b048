"""Bundles on disk: numbering, manifest, writer, reader and zip."""
