"""Every decision about where ops and variables live."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import tensorflow.compat.v1 as tf

from graphkit.config.options import DeviceOptions
from graphkit.devices.gpus import gpu_count, is_split, require_gpus, unused_gpu_cause, use_gpus
from graphkit.devices.grappler import choose_passes
from graphkit.errors import InputError
from graphkit.notices import warn
from graphkit.tf_private import STANDARD_PS_OPS

JOB = "worker"
WORKER_CPU_DEVICES = 16  # a server makes its devices before any client says how many it wants
_LARGE_MODEL = 20_000_000  # parameters

DeviceFunction = Callable[[tf.Operation], str]


@dataclass(frozen=True)
class Placement:
    """The devices of a run's towers: GPUs or logical CPUs, on one machine or across a cluster."""

    options: DeviceOptions
    #: On a CPU: give up a little speed for a much lower peak of memory.
    low_memory: bool = False
    #: In a cluster: each task loads its own towers' examples. Otherwise the first loads all.
    workers_read: bool = False

    @classmethod
    def on_cpus(cls, towers: int) -> Self:
        """Return a placement of `towers` towers on this machine's logical CPU devices."""
        return cls(DeviceOptions(towers=towers))

    @classmethod
    def on_this_machine(cls, options: DeviceOptions) -> Self:
        """Return the placement for `options`, raising InputError if its devices do not exist.

        If `options` gives no count of GPUs or towers, one GPU is used if there is one.
        """
        if options.gpus:
            require_gpus(options.gpus)
        if options.workers and (options.towers or 1) > WORKER_CPU_DEVICES:
            raise InputError(f"A cluster task has at most {WORKER_CPU_DEVICES} CPU towers.")
        if options.gpus or options.towers:
            return cls(options)
        if gpu_count():
            return cls(options.model_copy(update={"gpus": 1}))
        if cause := unused_gpu_cause():
            warn(f"Running on the CPU, although this machine has an NVIDIA driver. {cause}")
        return cls(options)

    def for_model(self, parameters: int) -> Self:
        """Return a copy with `low_memory` set to suit a model with this many `parameters`.

        It is set on CPUs only, if the model is large or `--recompute` is on.
        """
        wanted = self.options.recompute or parameters > _LARGE_MODEL
        return replace(self, low_memory=wanted and not self.on_gpu)

    def waves(self) -> list[range]:
        """Return the tower indices in groups that run at the same time, one group after another.

        All towers form one group. With `low_memory`, a group has one tower of each task. A task's
        CPU towers share cores that one large op fills, so waiting costs them little. Towers that
        exchange batch statistics need each other throughout, and always run together.
        """
        count = self.towers_per_task if self.low_memory and not self.synchronised else 1
        return [range(wave, self.options.tower_count, count) for wave in range(count)]

    def local(self) -> Self:
        """Return this placement without its cluster: the same kind of device, in this process."""
        options = self.options.model_copy(update={"workers": ()})
        return replace(self, options=options, workers_read=False)

    @property
    def on_gpu(self) -> bool:
        return self.options.gpus is not None

    @property
    def synchronised(self) -> bool:
        """Whether batch statistics are pooled over several towers."""
        return self.options.sync_batch_norm and self.options.tower_count > 1

    @property
    def nccl(self) -> bool:
        """Whether to sum with NCCL: on separate GPUs, unless the run is deterministic.

        NCCL's order of adding depends on the hardware that it finds, and it refuses two ranks on
        one card.
        """
        return self.on_gpu and not self.options.deterministic and not is_split()

    @property
    def towers_per_task(self) -> int:
        return self.options.gpus or self.options.towers or 1

    @property
    def readers(self) -> int:
        """The number of tasks that load examples."""
        return self.options.task_count if self.workers_read else 1

    @property
    def machines(self) -> list[list[str]]:
        """The towers' device names, as a list for each task."""
        kind = "GPU" if self.on_gpu else "CPU"
        return [
            [self._device(task, kind, index) for index in range(self.towers_per_task)]
            for task in range(self.options.task_count)
        ]

    @property
    def tower_devices(self) -> list[str]:
        """The device name of every tower, task by task."""
        return [device for devices in self.machines for device in devices]

    @property
    def host_device(self) -> str:
        """The first task's CPU, which runs input, carried state, summaries, saving and the step."""
        return self.host_of(0)

    def host_of(self, task: int) -> str:
        """Return the name of a task's first CPU device."""
        return self._device(task, "CPU", 0)

    @property
    def inference_device(self) -> str:
        return self.tower_devices[0]

    @property
    def update_devices(self) -> list[str]:
        """The devices that apply updates, one for each copy of the variables.

        The first also decides whether to skip an update.
        """
        if self.options.replicated or self.options.tower_count == 1:
            return self.tower_devices
        return [self.host_device]

    def device_setter(self, tower: int) -> DeviceFunction:
        """Return a `replica_device_setter` that puts ops on the device of tower number `tower`.

        Variables that several towers share go to host memory, balanced by size over the parameter
        tasks. Otherwise the first tower has them, and `graph/replicas.py` gives the others copies.
        """
        setter = tf.train.replica_device_setter(
            ps_tasks=self.options.parameter_tasks,
            ps_device=self.update_devices[0].replace("/task:0", ""),
            worker_device=self.tower_devices[tower],
            ps_strategy=_least_loaded_task(self.options.parameter_tasks),
        )
        known: dict[str, str] = {}

        def place(op: tf.Operation) -> str:
            """Return `setter(op)`, cached because the setter slowly serialises each op it sees."""
            if op.type in STANDARD_PS_OPS:
                return setter(op)
            if (asked := op.device) not in known:
                known[asked] = setter(op)
            return known[asked]

        return place

    def describe(self) -> str:
        """Return a phrase for the user, such as "2 towers, one per GPU, shared variables"."""
        count, tasks = self.options.tower_count, self.options.task_count
        if count == 1:
            return f"1 tower on the {'GPU' if self.on_gpu else 'CPU'}"
        parts = [f"{count} towers, one per {'GPU' if self.on_gpu else 'logical CPU device'}"]
        if tasks > 1:
            parts.append(f"over {tasks} tasks")
        parts.append(f"{'replicated' if self.options.replicated else 'shared'} variables")
        if self.synchronised:
            parts.append("synchronised batch norm")
        return ", ".join(parts)

    def session_config(self) -> tf.ConfigProto:
        """Return the session's options for these devices: counts, threads and Grappler passes."""
        config = tf.ConfigProto(
            device_count={"CPU": 1 if self.on_gpu else self.towers_per_task},
            # Placement is strict on CPUs. On GPUs, which are known to exist by now, an op that
            # has no GPU kernel may run on the host; `inspect-graph --check` lists those.
            allow_soft_placement=self.on_gpu,
            intra_op_parallelism_threads=self.options.threads or 0,
            inter_op_parallelism_threads=2 if self.options.threads == 1 else 0,
        )
        use_gpus(config, self.options.gpus or 0)
        choose_passes(config, self.on_gpu, self.options.deterministic, self.low_memory)
        if self.options.workers:
            config.operation_timeout_in_ms = int(min(self.options.timeout_seconds, 1e9) * 1000)
            config.isolate_session_state = True  # or a server would keep an earlier run's variables
        return config

    def _device(self, task: int, kind: str, index: int) -> str:
        prefix = f"/job:{JOB}/task:{task}" if self.options.workers else ""
        return f"{prefix}/device:{kind}:{index}"


def _least_loaded_task(tasks: int) -> Callable[[tf.Operation], int]:
    """Return a `ps_strategy` that puts each variable on the task with the fewest elements."""
    loads = [0] * tasks

    def choose(op: tf.Operation) -> int:
        task = loads.index(min(loads))
        loads[task] += tf.TensorShape(op.get_attr("shape")).num_elements() or 1
        return task

    return choose
