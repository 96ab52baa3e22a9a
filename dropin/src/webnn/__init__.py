"""pywebnn's import name for `tensorweld.webnn`."""

from tensorweld.webnn import *  # noqa: F403
from tensorweld.webnn import __all__ as __all__
