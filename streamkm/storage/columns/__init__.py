"""Which columns make the rows and the ids, in text and in Arrow."""
