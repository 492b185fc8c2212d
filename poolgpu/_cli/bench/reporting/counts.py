"""The counts of kernels and traffic as Markdown."""

from collections import defaultdict

from poolgpu._cli.bench.results import MODES, NOT_SERVED, Count, Counted
from poolgpu._cli.markdown import Record, figure, records, shape

_LEGEND = """\
**These are counts, and not times.** They are of the `triton` backend, with the batch that an
accelerator gets, and no kernel has run. `a / b` is forward, and forward with backward.

- `kernels` counts the launches, and each of torch's ops that writes cells.
- `traffic` counts each tensor once for each kernel that touches it. It is over the floor, which is
  one read of the inputs and one write of the results."""


def report(counted: list[Counted]) -> str:
    tables: dict[str, list[Record]] = defaultdict(list)
    refused: dict[str, list[str]] = defaultdict(list)
    for entry in counted:
        counts = [entry["counts"][mode] for mode in MODES if mode in entry["counts"]]
        tables[entry["group"]].append(
            {
                "workload": entry["name"],
                "call": f"{entry['call']} on {shape(entry['shape'])}",
                "kernels": " / ".join(str(each.get("kernels", "not served")) for each in counts),
                "traffic": " / ".join(_traffic(each) for each in counts if "kernels" in each),
            }
        )
        if reason := counts[-1].get("missing"):
            refused[reason.removeprefix(NOT_SERVED)].append(f"{entry['group']}/{entry['name']}")
    parts = [_LEGEND]
    parts += [f"### {group}, counted\n\n{records(table, 2)}" for group, table in tables.items()]
    if notes := [f"- {'; '.join(labels)}: {reason}" for reason, labels in refused.items()]:
        parts += ["### Not served", "\n".join(notes)]
    return "\n\n".join(parts)


def _traffic(count: Count) -> str:
    return figure(count["traffic_bytes"] / count["least_bytes"])
