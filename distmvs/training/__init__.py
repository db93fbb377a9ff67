"""Training data, and the loop that trains any network on it."""
