"""The engine for sparse rows."""
