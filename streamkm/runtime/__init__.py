"""What a rank works with: MPI, threads, signals, progress, and its memory budget."""
