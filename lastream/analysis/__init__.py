"""The tools of the paper and of the image-analysis chapter. See docs/paper.md and docs/analysis.md."""
