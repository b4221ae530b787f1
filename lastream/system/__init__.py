"""What the program asks of the operating system: safe files, the threads' turns, and the environment."""
