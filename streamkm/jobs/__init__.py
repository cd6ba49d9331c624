"""The steps that several of the public functions share."""
