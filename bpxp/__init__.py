"""Back-propagation networks, written once against the Array API."""

__version__ = "0.1.0"
