"""Every decision about where ops and variables live."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import tensorflow.compat.v1 as tf

from graphkit.config.options import DeviceOptions
from graphkit.errors import InputError
from graphkit.runtime import load_tensorflow

JOB = "worker"
WORKER_CPU_DEVICES = 16  # a server makes its devices before any client says how many it wants
_LARGE_MODEL = 20_000_000  # parameters

DeviceFunction = Callable[[tf.Operation], str]


@dataclass(frozen=True)
class Placement:
    """Towers on GPUs or logical CPUs, on one machine or on each task of a cluster."""

    options: DeviceOptions
    #: On a CPU: give up a little speed for a much lower peak of memory.
    frugal: bool = False

    @classmethod
    def on_cpus(cls, towers: int) -> Self:
        return cls(DeviceOptions(towers=towers))

    @classmethod
    def on_this_machine(cls, options: DeviceOptions) -> Self:
        """Check that the GPUs asked for exist; with no count given, use one if there is one."""
        found = len(tf.config.list_physical_devices("GPU"))
        if options.gpus and options.gpus > found:
            reasons = [line for line in load_tensorflow().splitlines() if "cuInit" in line]
            said = f"\nTensorFlow said: {reasons[-1].split('] ', 1)[-1]}" if reasons else ""
            raise InputError(
                f"--num-gpus {options.gpus}, but TensorFlow finds {found} GPUs. Use --towers "
                f"{options.gpus} for towers on the CPU, or check the driver, CUDA_VISIBLE_DEVICES "
                f"and the 'cuda' extra.{said}"
            )
        if options.workers and (options.towers or 1) > WORKER_CPU_DEVICES:
            raise InputError(f"A cluster task has at most {WORKER_CPU_DEVICES} CPU towers.")
        if found and not (options.gpus or options.towers):
            return cls(options.model_copy(update={"gpus": 1}))
        return cls(options)

    def for_model(self, parameters: int) -> Self:
        """Frugal if the towers are on CPUs and the model is large, or `--recompute` asks for it."""
        wanted = self.options.recompute or parameters > _LARGE_MODEL
        return replace(self, frugal=wanted and not self.on_gpu)

    def turns(self) -> list[range]:
        """The towers that run at the same time: all, or if frugal, one of each task's at a time.

        A task's CPU towers share cores that one large op fills, so waiting costs them little.
        """
        count = self.towers_per_task if self.frugal else 1
        return [range(turn, self.options.tower_count, count) for turn in range(count)]

    def local(self) -> Self:
        """The same kind of device, in this process alone."""
        return replace(self, options=self.options.model_copy(update={"workers": ()}))

    @property
    def on_gpu(self) -> bool:
        return self.options.gpus is not None

    @property
    def towers_per_task(self) -> int:
        return self.options.gpus or self.options.towers or 1

    @property
    def tower_devices(self) -> list[str]:
        """Task by task."""
        return [
            self._device(task, "GPU" if self.on_gpu else "CPU", index)
            for task in range(self.options.task_count)
            for index in range(self.towers_per_task)
        ]

    @property
    def host_device(self) -> str:
        """Where Python is called and files are written: input, state, summaries, the step."""
        return self._device(0, "CPU", 0)

    @property
    def inference_device(self) -> str:
        return self.tower_devices[0]

    def device_setter(self, tower: int) -> DeviceFunction:
        """A `replica_device_setter`: ops on the tower, and variables where all towers share them.

        A lone GPU keeps the variables itself. Otherwise they are in host memory, spread by size
        over the parameter tasks.
        """
        lone_gpu = self.on_gpu and self.options.tower_count == 1
        job = f"/job:{JOB}" if self.options.workers else ""
        return tf.train.replica_device_setter(
            ps_tasks=self.options.parameter_tasks,
            ps_device=f"{job}/device:{'GPU' if lone_gpu else 'CPU'}:0",
            worker_device=self.tower_devices[tower],
            ps_strategy=_least_loaded_task(self.options.parameter_tasks),
        )

    def describe(self) -> str:
        count, tasks = self.options.tower_count, self.options.task_count
        kind = "GPU" if self.on_gpu else "logical CPU device"
        text = f"{count} towers, one per {kind}"
        if count == 1:
            text = f"1 tower on the {'GPU' if self.on_gpu else 'CPU'}"
        return f"{text}, over {tasks} tasks" if tasks > 1 else text

    def session_config(self) -> tf.ConfigProto:
        config = tf.ConfigProto(
            device_count={"CPU": 1} if self.on_gpu else {"CPU": self.towers_per_task, "GPU": 0},
            # Placement is strict on CPUs. On GPUs, which are known to exist by now, an op that
            # has no GPU kernel may run on the host; `inspect-graph --check` lists those.
            allow_soft_placement=self.on_gpu,
            intra_op_parallelism_threads=self.options.threads or 0,
            inter_op_parallelism_threads=2 if self.options.threads == 1 else 0,
        )
        config.gpu_options.allow_growth = True
        # Grappler has done the work of this older pass, which would keep every initial value.
        config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
        if not self.on_gpu:
            # On a CPU these passes, and a second round of the rest, only delay the first step.
            passes = config.graph_options.rewrite_options
            passes.meta_optimizer_iterations = passes.ONE
            passes.memory_optimization = passes.NO_MEM_OPT
            passes.arithmetic_optimization = passes.shape_optimization = passes.OFF
            passes.loop_optimization = passes.layout_optimizer = passes.OFF
            if self.frugal:  # folding would keep the slots' initial values in memory
                passes.constant_folding = passes.OFF
        if self.options.workers:
            config.operation_timeout_in_ms = int(min(self.options.timeout_seconds, 1e9) * 1000)
            config.isolate_session_state = True  # or a server would keep an earlier run's variables
        return config

    def _device(self, task: int, kind: str, index: int) -> str:
        prefix = f"/job:{JOB}/task:{task}" if self.options.workers else ""
        return f"{prefix}/device:{kind}:{index}"


def _least_loaded_task(tasks: int) -> Callable[[tf.Operation], int]:
    loads = [0] * tasks

    def choose(op: tf.Operation) -> int:
        task = loads.index(min(loads))
        loads[task] += tf.TensorShape(op.get_attr("shape")).num_elements() or 1
        return task

    return choose
