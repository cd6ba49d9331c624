"""The kernels of the default initializer. They give the same bits on every processor."""
