"""The operating system's services: safe file writes, thread scheduling, ports, the console and the environment."""
