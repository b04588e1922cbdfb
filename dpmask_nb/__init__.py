"""Label each utterance of a conversation with its dialogue act, in your own coding scheme, from few examples."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each is imported on first use, so `dpmask --help` need not load PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
