"""What good parts look like: learned from them alone, and held against each part. See docs/teaching.md."""
