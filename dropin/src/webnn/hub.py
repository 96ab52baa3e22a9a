"""pywebnn's module for `Hub`."""

from tensorweld.webnn import Hub as Hub
