"""What is asked of the operating system: safe files, the threads' turns, ports, the console and the environment."""
