"""Reading and writing files. Every input becomes a `Table`."""
