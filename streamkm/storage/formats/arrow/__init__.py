"""Typed tables: Parquet, Arrow files, JSON Lines, data frames and streams, all as Arrow's batches.

Each is a `BatchSource`, from which `ArrowTable` takes the rows by one rule.
"""
