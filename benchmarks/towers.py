"""How the time to build stage2's training graph grows with the number of towers."""

import time

import graphkit
from benchmarks.common import print_table
from graphkit.stage.settings import make_stage


def main() -> None:
    rows, first = [], None
    for towers in (1, 2, 4, 8):
        stage = make_stage(graphkit.Settings(values={"devices.gpus": towers}).resolve("stage2"))
        from graphkit.graph.build import build_graph

        start = time.perf_counter()
        graph = build_graph(stage).graph
        seconds = time.perf_counter() - start
        first = first or seconds
        rows.append((towers, f"{len(graph.get_operations()):,}", f"{seconds / first:.1f}"))
    print_table("Building stage2 `small`", ["Towers", "Ops", "Time over one tower's"], rows)


if __name__ == "__main__":
    main()
