"""Kernels as LLVM code for the CPU, and the threads that run them."""
