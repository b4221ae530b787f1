"""`report --grr`: a gauge study of repeatability and reproducibility, from passes of the same parts."""
