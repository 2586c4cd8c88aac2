"""What a config wires together: plain functions, and the frozen values that they return."""

import lazy_loader

# The configs call it by this name.
from monai_psscreen.bundle_support.command_line import refuse_stray_words as refuse_stray_words

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
