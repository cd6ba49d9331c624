"""Our own stores and runs: reading them, and writing them from all ranks at once."""
