"""Ways to find each row's nearest center. All give the same bytes."""
