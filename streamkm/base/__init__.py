"""What every layer shares: interfaces, settings, exact sums, random numbers and errors."""
