"""Anomaly detection: learns what good parts look like from them alone, and scores each part. See docs/teaching.md."""
