"""The mathematics. Nothing here knows a rank, a file or a device."""
