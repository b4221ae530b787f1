"""Watches the scene rather than a part: the belt's edges, a fiducial and the lighting."""
