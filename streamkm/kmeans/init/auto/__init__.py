"""The default initializer: grow the centers by splitting, on a sample.

From one cluster, those whose split gains most are split, until there are k. Between splits, rows
move by Hartigan's rule, each compared only with a short list of centers. Then, in rounds, more
clusters are split and the least useful are dropped, as in Fritzke's "Breathing k-means" (2020).
"""
