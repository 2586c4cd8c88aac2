"""The recommended recipe's network."""
