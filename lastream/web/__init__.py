"""The live page and the metrics. It needs the extra `web`."""
