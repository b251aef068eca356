"""Pointing out what a user's model does in inference that its author may not have meant."""

from graphkit.graphdef.folding import Folded
from graphkit.graphdef.ordering import topologically_sorted
from graphkit.graphdef.program import Program
from graphkit.graphdef.training_mode import batch_statistics
from graphkit.notices import Notice, notify, warn


def warn_about_inference(program: Program) -> None:
    """Warn of batch statistics, dropout and writes in an inference program, and note its noise."""
    graph = program.graph
    remedy = "Pass is_training on to it." if graph.code else "Set its switch in model.inference."
    if batch_norms := batch_statistics(program.nodes):
        warn(
            f"In inference, {graph.describe_some(batch_norms)} still takes batch statistics, so an "
            f"example's result depends on the others in its batch. {remedy}"
        )
    if written := [*program.unwritten, *program.writes]:
        warn(
            f"In inference the model writes {graph.describe_some(written)}. Each batch starts from "
            f"the stored value. {remedy}"
        )
    if program.random_ops:
        text = (
            f"In inference, {graph.describe_some(program.random_ops)} draws random numbers, so the "
            "results are one sample."
        )
        is_dropout = bool(Folded(topologically_sorted(program.nodes)).dropouts)
        notify(Notice(f"{text} That is a dropout. {remedy}" if is_dropout else text, is_dropout))
