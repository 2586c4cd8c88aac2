"""GCNet's network, and those that it is compared with."""
