"""The service's Python client, sync and async. It needs neither NumPy nor numba."""

from denband.client.clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
