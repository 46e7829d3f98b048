"""The names of files and folders that more than one part of the package must know."""

DEFAULT_DIRECTORY = ".artifacts"
INDEX, REPORT, LOCK = "index.html", "report.md", "lock.yaml"
REPRO, MINIMAL, TENSORS = "replay/repro.py", "replay/minimal.py", "replay/tensors.safetensors"
