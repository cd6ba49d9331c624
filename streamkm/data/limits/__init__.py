"""Labels that keep each cluster's size within limits."""
