"""Follows parts from frame to frame and gives one record for each."""
