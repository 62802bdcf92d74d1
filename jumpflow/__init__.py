"""Train on a file of sequences; serve samples and exact likelihoods over HTTP."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["AsyncClient", "Client", "ServiceError"]

if TYPE_CHECKING:
    from jumpflow.client import AsyncClient, Client, ServiceError
else:

    def __getattr__(name):
        """Every command imports this package, and few need httpx."""
        if name not in __all__:
            raise AttributeError(f"module 'jumpflow' has no attribute {name!r}")
        return getattr(import_module("jumpflow.client"), name)
