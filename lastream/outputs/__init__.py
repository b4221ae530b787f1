"""Where results go. Each output says what it does when it falls behind."""
