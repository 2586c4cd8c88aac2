"""Training one model across clinics that share no photos, on NVIDIA FLARE."""

import lazy_loader

# FLARE's server imports a module of this package, and should not need PyTorch for that.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
