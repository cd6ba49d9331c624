"""Which rank owns which rows, and how they stream through a memory budget."""
