"""Networks and their blocks. Each takes RGB in 0..1 and returns one tensor of logits."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
