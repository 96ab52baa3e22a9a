"""pywebnn's extension module, from which programs import `MLDeviceTensor`."""

from tensorweld.webnn import *  # noqa: F403
