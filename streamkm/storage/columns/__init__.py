"""Which columns make the rows and the ids, in text, Parquet and data frames."""
