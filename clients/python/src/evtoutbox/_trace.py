from collections.abc import Callable
from functools import cache


def trace_headers() -> dict[str, str]:
    """Return the current trace context, or nothing if OpenTelemetry is not installed."""
    headers: dict[str, str] = {}
    if inject := _injector():
        inject(headers)
    return headers


@cache
def _injector() -> Callable[[dict[str, str]], None] | None:
    try:
        from opentelemetry.propagate import inject
    except ImportError:
        return None
    return inject
