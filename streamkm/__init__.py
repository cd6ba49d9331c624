"""k-means for data larger than memory."""
