"""The commands, their options, and all printing."""
