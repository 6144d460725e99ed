"""The version. The build copies this file beside the kernels, so that stale ones are found."""

__version__ = "0.5.0"
