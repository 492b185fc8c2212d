"""Plans a problem for the adapter in use."""

from poolgpu._engines.webgpu.device import get_device
from poolgpu._engines.webgpu.profile_store import tuned
from poolgpu._errors import UnavailableError
from poolgpu.shaders._planner import Plan, plan
from poolgpu.shaders._problem import Problem

FORCED: tuple[str, ...] = ()
"""For tests: the variants to use wherever they can be."""


def plan_for(problem: Problem) -> Plan:
    """The plan under the adapter's limits and profile, with no shader that its driver refused."""
    device = get_device()
    limits = tuned(device.limits, device.info)
    if problem.arithmetic.values.name == "float64" and not (limits.f64 and limits.int64):
        raise UnavailableError(f"the adapter {device.info.name} has no float64 shaders")
    return plan(problem, limits, FORCED, device.refused)
