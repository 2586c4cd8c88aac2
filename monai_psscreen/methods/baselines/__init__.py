"""The methods that PSScreen and GCNet are compared with."""
