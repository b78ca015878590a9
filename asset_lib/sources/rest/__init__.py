"""Reads HTTP APIs: a client for hand-written resources, and `rest_api` on top of it."""

from asset_lib.sources.rest.api import rest_api
from asset_lib.sources.rest.client import RestClient
from asset_lib.sources.rest.messages import Request, Response
from asset_lib.sources.rest.paginators import Page, Paginator

__all__ = ["Page", "Paginator", "Request", "Response", "RestClient", "rest_api"]
