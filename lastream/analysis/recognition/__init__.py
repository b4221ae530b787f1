"""What an object is, where it is and how it is turned. Verdicts are left to `lastream.inspection`."""
