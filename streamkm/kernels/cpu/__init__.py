"""The numba kernels. docs/architecture.md follows a block of rows through them."""
