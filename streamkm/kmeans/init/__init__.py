"""Ways to choose the initial centers. `initializers` picks one by its name."""
