"""Threads and queues: capture, processing, and the workers that feed the outputs."""
