"""RigFlow: motion capture cleanup with Riemannian flow priors.

clip = rigflow.load("take.bvh")
rigflow.save(rigflow.clean(clip), "clean.bvh")
"""

import lazy_loader

# The exports in __init__.pyi import PyTorch, which takes a second that `rigflow --help` should not.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
