"""Where results go: the run folder, the overlay and the links to other machines. output.py has the base class."""
