"""The engine for processors: bounds, a screen in integers, then the exact distance."""
