"""Whether an endpoint may be read beside other resources, and within what limit."""

from __future__ import annotations

from asset_lib.definitions.context import Context
from asset_lib.definitions.resources import Resource
from asset_lib.load.independence import Limit
from asset_lib.sources.dependent import Dependent
from asset_lib.sources.rest.auth import RefreshToken
from asset_lib.sources.rest.endpoint import Endpoint
from asset_lib.sources.rest.messages import method_for
from asset_lib.sources.rest.paginators import Custom
from asset_lib.sources.rest.settings import ClientSettings
from asset_lib.sources.rest.unix_times import UnixTimes
from asset_lib.sources.rest.urls import origin


def api_limit(resource: Resource, endpoint: Endpoint, api: ClientSettings, ctx: Context) -> Limit | None:
    steps = resource.own_steps if isinstance(resource, Dependent) else resource.steps
    runs_users_code = (
        any(not isinstance(step, UnixTimes) for _, step in steps)
        or api.signer
        or callable(api.base_url)
        or isinstance(endpoint.paginator, Custom)
        or type(endpoint.paginator).__module__ != Custom.__module__
    )
    # A POST may start something that a later endpoint relies on, such as an export.
    posts = method_for(endpoint.method, endpoint.json, endpoint.form) == "POST"
    needs_consent = runs_users_code or posts or not endpoint.idempotent
    if isinstance(api.scheme, RefreshToken) or (needs_consent and not resource.parallel):
        return None
    return Limit(origin(api.url(ctx)), api.concurrency, api)
