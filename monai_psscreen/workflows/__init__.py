"""What a config wires together: plain functions, and the frozen values that they return."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
