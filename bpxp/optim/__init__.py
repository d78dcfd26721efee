"""Optimisers. They see flat weight vectors, one row a network, and know nothing of layers."""
