"""Tables in text.

`plain_text` makes the input a plain file, `sniffing` finds its `dialect`, and `row_count` counts
the rows of its segments. A segment goes through `lines`, `cells` and `numbers`, each a few
whole-array steps in NumPy or Arrow, so that threads parse side by side.
"""
