"""`tf.contrib.graph_editor`, as far as gradient checkpointing and `graph_replace` use it."""

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.contrib.graph_editor import editing, selecting
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package(
        "graph_editor",
        add_control_inputs=editing.add_control_inputs,
        copy_with_input_replacements=editing.copy_with_input_replacements,
        filter_ops=selecting.filter_ops,
        filter_ops_from_regex=selecting.filter_ops_from_regex,
        filter_ts=selecting.filter_ts,
        filter_ts_from_regex=selecting.filter_ts_from_regex,
        get_backward_walk_ops=selecting.get_backward_walk_ops,
        get_forward_walk_ops=selecting.get_forward_walk_ops,
        get_name_scope_ops=selecting.get_name_scope_ops,
        graph_replace=editing.graph_replace,
        make_view=editing.SubGraphView,
        reroute_ts=editing.reroute_ts,
        select_ops=selecting.select_ops,
        sgv=editing.SubGraphView,
    )
