"""Running a recording again, and comparing the result with its run."""
