"""How a result reaches the disk safely: staging, locking, fingerprints and checkpoints."""
