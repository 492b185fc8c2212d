"""Puts profiles in force, and takes them out again."""

from poolgpu._dispatch import routing
from poolgpu._engines.webgpu import profile_store
from poolgpu._engines.webgpu.device import planned_adapter
from poolgpu._engines.webgpu.profile import Identity, Profile
from poolgpu._publish import cache


def as_a_new_process():
    """Forgets all that was read from files."""
    for cached in (
        profile_store._places,
        profile_store._stored,
        profile_store.tuned,
        routing._fastest,
        routing._is_any_faster,
    ):
        cached.cache_clear()
    cache._calls.clear()
    profile_store._warned.clear()


def profile(speed=None, **knobs):
    """One for this adapter."""
    return Profile(Identity.of(planned_adapter()), tuple(knobs.items()), speed)
