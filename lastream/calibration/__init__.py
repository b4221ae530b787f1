"""From pixels to millimetres: using a calibration, storing it, and making it from a board or a master part."""
