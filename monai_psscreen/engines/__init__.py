"""The trainer, the evaluator and what they run on."""

import lazy_loader

# The configs call these three by this name.
from monai_psscreen.bundle_support.process import finalize as finalize
from monai_psscreen.bundle_support.process import initialize as initialize
from monai_psscreen.networks.inferer import PhotoInferer as PhotoInferer

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
