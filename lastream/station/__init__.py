"""The threads of a running station: capture, processing, and a worker for each output."""
