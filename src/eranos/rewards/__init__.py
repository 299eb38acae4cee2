"""What each reward should be worth, and how to make it worth that."""
