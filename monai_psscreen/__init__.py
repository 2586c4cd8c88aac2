"""PSScreen for MONAI: one fundus screening model from partly labelled datasets."""

import lazy_loader

__version__ = "0.1.0"

# Each package lists its public names in __init__.pyi and imports them on first use: MONAI takes seconds to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
