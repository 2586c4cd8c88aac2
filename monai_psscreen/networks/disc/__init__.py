"""Small networks with fixed weights, which find and measure the optic disc."""
