"""`--batch-size auto`: the largest batch that fits, with accumulation to keep the total."""

from bisect import bisect_left

from graphkit.config import Config, with_settings
from graphkit.errors import InputError, RunError
from graphkit.notices import Notice, notify
from graphkit.trials.memory import memory_budget
from graphkit.trials.trial import Trial, run_trial


def find_batch(config: Config) -> dict[str, int]:
    """Return `train.batch_size` and `train.accumulate`, by key, for the largest batch that fits.

    The number of examples per update stays `config`'s. Each size is tried in a child process, and
    `RunError` is raised if none fits in memory.
    """
    if config.devices.workers:
        raise InputError(
            "--batch-size auto tries this machine alone. Find the size without --workers, and "
            "give it as a number."
        )
    total, towers = config.examples_per_update, config.devices.tower_count
    shares = [share for share in range(total // towers, 0, -1) if total % (share * towers) == 0]
    budget = memory_budget(config.devices.memory_gb)
    trials: dict[int, Trial] = {}

    def settings(share: int) -> dict[str, int]:
        return {"train.batch_size": share * towers, "train.accumulate": total // (share * towers)}

    def is_allowed(share: int) -> bool:
        try:
            with_settings(config, settings(share))
        except InputError:  # batch norm on a single example, say
            return False
        return config.fixed_tower_batch() in (None, share)

    def fits(share: int) -> bool:
        if share not in trials:
            values = settings(share)
            # Two micro-batches need as much memory as many.
            values["train.accumulate"] = min(values["train.accumulate"], 2)
            trials[share] = trial = run_trial(with_settings(config, values), budget)
            if trial.outcome not in ("ok", "out of memory"):
                raise RunError(
                    f"Trying a batch of {share * towers} failed while {trial.phase}: "
                    f"{trial.message} Give --batch-size a number to see the whole error."
                )
        return trials[share].outcome == "ok"

    shares = list(filter(is_allowed, shares)) or shares[:1]
    place = 0 if fits(shares[0]) else bisect_left(shares, True, lo=1, key=fits)
    if place == len(shares):
        remedy = (
            "a smaller --size" if config.devices.recompute else "--recompute or a smaller --size"
        )
        raise RunError(
            f"Not even a batch of {shares[-1] * towers} fits the devices and {budget / 1e9:.1f} GB "
            f"of this machine's memory. Try {remedy}."
        )
    found = settings(shares[place])
    text = (
        f"--batch-size auto: a batch of {found['train.batch_size']} fits, taking "
        f"{trials[shares[place]].peak_bytes / 1e9:.1f} of {budget / 1e9:.1f} GB on the host. "
    )
    if place:
        text += (
            f"{shares[place - 1] * towers} does not, so --accumulate {found['train.accumulate']} "
            f"keeps the {total} examples per update. Batch norm sees only the smaller batch."
        )
    else:
        text += "That is all the examples of one update, so no larger one was tried."
    notify(Notice(text, warning=False))
    return found
