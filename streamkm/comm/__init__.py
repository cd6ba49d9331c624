"""How ranks talk to each other: alone, or over MPI."""
