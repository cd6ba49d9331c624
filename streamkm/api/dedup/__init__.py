"""`dedup`: semantic deduplication within clusters."""
