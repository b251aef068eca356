"""Showing a run: its facts, a live display on a terminal or plain lines off one, and its end."""

import shlex
import time
from collections import deque
from contextlib import AbstractContextManager
from datetime import timedelta

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from graphkit.cli.console import console, plain, print_evaluation, print_warning, table
from graphkit.formats.figures import figure_text
from graphkit.notices import Notice
from graphkit.runs.folder import RunFolder
from graphkit.runs.status import resume_command
from graphkit.stage.names import short_name
from graphkit.training.events import Event, Finished, Profiled, Started, Stepped, Validated

_WINDOW = 20  # steps over which the values shown are averaged
_PLAIN_LINE_SECONDS = 5.0
_LONGEST_WAIT = timedelta(days=99_999)  # shown for --steps that stand for "until I stop it"


class Display(AbstractContextManager["Display"]):
    """The terminal display of `train`'s events. Leaving its context stops the live progress bar."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._recent: deque[Stepped] = deque(maxlen=_WINDOW)
        self._live: Live | None = None
        self._last_line = 0.0
        self._has_failed = False

    def show(self, event: Event) -> None:
        """Show one event. If that fails, warn once and let the run continue."""
        try:
            self._show(event)
        except Exception as error:
            if not self._has_failed:
                print_warning(f"The display failed ({error!r}). Training goes on.")
            self._has_failed = True

    def _show(self, event: Event) -> None:
        match event:
            case Stepped():
                self._step(event)
            case Started():
                self._start(event)
            case Notice(warning=True):
                print_warning(event.text, self._console)
            case Notice():
                self._console.print(plain(event.text), soft_wrap=True)
            case Validated():
                style = "green" if event.is_best else ""
                self._console.print(plain(_validation_line(event), style))
            case Profiled():
                total = sum(seconds for _, seconds in event.scopes) or 1.0
                rows = [(n, f"{s * 1e3:.1f}", f"{s / total:.0%}") for n, s in event.scopes]
                self._console.print(table(rows, ["costliest scopes", "ms", "share of these"]))
                self._console.print(plain(f"Chrome trace: {event.trace}"))
            case Finished():
                self._stop_live()
                _print_outcome(event)

    def print_facts(self, event: Started) -> None:
        """Print a run's title line and its table of facts."""
        config = event.config
        title = f"{short_name(config.stage)}, preset {config.preset}: {config.train.steps} steps"
        self._console.print(plain(f"{title} in {event.run_dir}", "bold cyan"))
        self._console.print(table(event.facts.items()))

    def __exit__(self, *details: object) -> None:
        self._stop_live()

    def _start(self, event: Started) -> None:
        self._stop_live()
        self.print_facts(event)
        self._started = event
        self._recent.clear()
        if self._console.is_terminal:
            # The live display draws on its own thread, so a step only appends to `_recent`.
            self._live = Live(
                console=self._console,
                get_renderable=self._render,
                refresh_per_second=2,
                redirect_stdout=False,
            )
            self._live.start()

    def _stop_live(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def _step(self, event: Stepped) -> None:
        if event.step == self._started.step + 2:
            self._recent.clear()  # the first step includes graph optimisation
        self._recent.append(event)
        config, now = self._started.config, time.monotonic()
        logged = event.step % config.summaries.log_every == 0
        due = logged and now - self._last_line >= _PLAIN_LINE_SECONDS
        if not self._live and (due or event.step in (self._started.step + 1, config.train.steps)):
            self._last_line = now
            position, pace, values = self._describe(list(self._recent))
            self._console.print(plain(f"{position}  {values}  {pace}"))

    def _render(self) -> RenderableType:
        recent = list(self._recent.copy())
        if not recent:
            return plain("Preparing the first step ...", "dim")
        position, pace, values = self._describe(recent)
        bar = ProgressBar(self._started.config.train.steps, recent[-1].step, width=20)
        line = Table.grid(padding=(0, 2))
        line.add_row(plain(position, "bold"), bar, plain(pace))
        return Group(line, plain(values, "cyan"))

    def _describe(self, recent: list[Stepped]) -> tuple[str, str, str]:
        """Return three texts about the `recent` steps: progress, speed and mean scalars."""
        config, last = self._started.config, recent[-1]
        seconds = sum(event.seconds for event in recent)
        remaining = (config.train.steps - last.step) * seconds / len(recent)
        left = timedelta(seconds=round(min(remaining, _LONGEST_WAIT.total_seconds())))
        pace = (
            f"{len(recent) * config.examples_per_update / seconds:.1f} samples/s  "
            f"input wait {sum(event.input_wait for event in recent) / seconds:.0%}  {left} left"
        )
        # Each turn's own norm and rate would fill the line. The log and the report have them.
        turns = [name.removeprefix("loss/") for name in last.scalars if name.startswith("loss/")]
        hidden = {f"{kind}/{turn}" for kind in ("gradient_norm", "learning_rate") for turn in turns}
        shown = [name for name in last.scalars if name not in hidden]
        means = {n: sum(e.scalars[n] for e in recent) / len(recent) for n in shown}
        rates = [name for name in means if name.startswith("learning_rate")]
        averaged = [f"{name} {mean:.3g}" for name, mean in means.items() if name not in rates]
        label = [f"mean of {len(recent)} steps:"] if len(recent) > 1 else []
        current = [f"{name} {last.scalars[name]:.3g}" for name in rates]
        values = "  ".join([*current, *label, *averaged])
        return f"step {last.step}/{config.train.steps}", pace, values


def print_next_commands(event: Finished, folder: RunFolder) -> None:
    """Print the commands to try after training, or the one that resumes an interrupted run."""
    out = console()
    if event.reason == "interrupted":
        command = resume_command(folder, event.config.model_dump(), is_finished=False)
        out.print(plain(f"Run the same command again to resume, or: {command}"), soft_wrap=True)
        return
    run = shlex.quote(str(event.run_dir))
    out.print(plain(f"\nReport: {event.run_dir / 'report.html'}\nNext:", "bold"), soft_wrap=True)
    for command in (
        f"evaluate {run}",
        f"predict {run} YOUR_INPUT --output prediction",
        f"inspect-graph {run}",
        f"export-ckpt {run} --output model.h5",
    ):
        out.print(plain(f"  graphkit {command}"), soft_wrap=True)


def _print_outcome(event: Finished) -> None:
    limit = "--steps" if event.step >= event.config.train.steps else "validation.patience"
    outcomes = {
        "completed": "finished at step {}.",
        "already completed": f"had already finished, at step {{}}. Raise {limit} to go on.",
        "no improvement": "stopped early at step {}: validation no longer improves.",
        "interrupted": "was interrupted and is saved at step {}.",
    }
    text = f"{short_name(event.config.stage)} {outcomes[event.reason].format(event.step)}"
    console().print(plain(text, "bold"))
    if event.evaluation and event.reason != "interrupted":
        print_evaluation(event.evaluation)


def _validation_line(event: Validated) -> str:
    metrics, baseline = event.evaluation.metrics, event.evaluation.baseline
    text = (
        f"validation at step {event.step}: {event.metric} {figure_text(metrics.get(event.metric))}"
    )
    if event.metric in baseline:
        text += f" (baseline {figure_text(baseline[event.metric])})"
    if quartiles := event.evaluation.spread:
        text += f" on {quartiles.count_text()}"
    if event.is_best:
        text += ", best so far"
    return text
