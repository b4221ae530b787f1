"""The live page and the metrics. Only `settings` can be imported without the extra `web`."""
