"""The core that the notebooks share. Names load on first use, so `nbsrc list` skips torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
