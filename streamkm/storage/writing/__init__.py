"""Writing a container from all ranks at once, so that a killed job can go on."""
