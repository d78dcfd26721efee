"""Recorded jobs as CUDA: one kernel for a small network, or a graph of kernels and cuBLAS calls."""
