"""Losses for partial labels, coded 1 positive, -1 negative, 0 unknown."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
