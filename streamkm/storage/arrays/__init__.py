"""Reading any stored array by ranges of rows. Formats only say where its chunks lie."""
