"""The errors that this package raises."""


class ArtifactsError(Exception):
    """Base of our own errors. The message is one line that says what to do."""


class BundleError(ArtifactsError):
    """A bundle is missing or cannot be read, written or zipped."""


class ConfigError(ArtifactsError, ValueError):
    """A config is broken or ambiguous."""


class LockError(ArtifactsError):
    """A lock file is missing or cannot be read."""
