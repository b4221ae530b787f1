"""Where results go. Each destination has a file, which says what it does when it falls behind."""
