"""Tables in text.

`source` makes the input a plain file, `sniffing` works its `dialect` out from the head, and
`census` counts the rows of its pieces. A piece goes through `lines`, `cells` and `numbers`, each
a few whole-array steps in NumPy or Arrow, so that threads parse side by side.
"""
