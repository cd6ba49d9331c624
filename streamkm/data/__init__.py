"""Which rank owns which rows, how they stream in blocks, and their statistics."""
