"""What every layer shares: the distance, exact sums, random numbers, options and errors."""
