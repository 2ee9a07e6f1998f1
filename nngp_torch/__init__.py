"""Sample wide random networks and hold them against the NNGP limit."""

import lazy_loader

# Names load on first use, so that the command line can answer before torch is imported.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
