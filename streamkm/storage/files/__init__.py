"""Bytes and names on a file system, whatever they mean."""
