"""What a thing is, where it is and how it lies. Nothing here judges; `lastream.inspection` does."""
