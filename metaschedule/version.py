"""The package's version, stored with every measurement."""

__version__ = "0.1.0"
