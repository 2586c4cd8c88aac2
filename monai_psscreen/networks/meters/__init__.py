"""Small networks with fixed weights, which find the optic disc and measure its cup and the lesions."""
