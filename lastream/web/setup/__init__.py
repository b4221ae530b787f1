"""Setting a station up in the browser."""
