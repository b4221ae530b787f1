"""Finding circles in one image."""
