"""The live page, the Prometheus metrics and the set-up page. They need the extra `web`."""
