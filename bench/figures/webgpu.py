"""The npm package in Chromium, beside webgpu-memory."""

import json
import os
import statistics
from collections.abc import Iterator

from benchmark import ROOT, Figure, output_of, spread

PACKAGE = ROOT / "bindings" / "js"


def measure() -> Iterator[Figure]:
    environment = dict(os.environ)
    samples: dict[str, list[float]] = json.loads(
        output_of(["node", PACKAGE / "bench" / "measure.js"], environment)
    )

    def paired(first: str, second: str) -> list[tuple[float, float]]:
        return list(zip(samples[first], samples[second], strict=True))

    peer_query = statistics.median(samples["query peer"])
    for name, call in (("query", "getMemoryAllocated()"), ("memory", "memory()")):
        ratios = [peer / ours for peer, ours in paired("query peer", f"{name} ours")]
        ours = statistics.median(samples[f"{name} ours"])
        yield Figure(
            f"`{call}` at 10,000 buffers, faster than webgpu-memory by",
            statistics.median(ratios),
            "times",
            spread(ratios),
            100,
            at_least=True,
            note=f"{1000 * ours:,.0f} ns against {peer_query:,.0f} µs",
        )

    for name, when in (("brief", "at once"), ("lasting", "after an await")):
        added, peer_added = (
            [1000 * (time - plain) for time, plain in paired(f"{name} {who}", f"{name} plain")]
            for who in ("ours", "peer")
        )
        peer = statistics.median(peer_added)
        yield Figure(
            f"Added to createBuffer plus destroy {when}, stacks off",
            statistics.median(added),
            "ns",
            spread(added),
            peer,
            note=f"webgpu-memory adds {peer:,.0f} ns",
        )

    for name, what, goal in (("whole", "inference", 2), ("script", "inference's script", None)):
        added, same = (
            [100 * (time / plain - 1) for time, plain in paired(f"{name} {who}", f"{name} plain")]
            for who in ("ours", "again")
        )
        yield Figure(
            f"Time added to a TensorFlow.js {what}, small CNN on SwiftShader",
            statistics.median(added),
            "%",
            max(spread(added), abs(statistics.median(same))),
            goal,
            note=f"{statistics.median(samples[f'{name} plain']):.2f} ms without",
        )

    packing = ["npm", "pack", str(PACKAGE), "--dry-run", "--json", "--ignore-scripts"]
    (packed,) = json.loads(output_of(packing, environment))
    yield Figure("The npm tarball", packed["size"] / 1000, "KB", 0, 60)
