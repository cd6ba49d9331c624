"""Kernels for limits on the clusters' sizes."""
