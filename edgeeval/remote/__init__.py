"""The HTTP client that judges and devices share, and a judging model behind a URL."""

from edgeeval.remote.client import RESUMES
from edgeeval.remote.model import RemoteModel

__all__ = ["RESUMES", "RemoteModel"]
