"""The options of `graphkit run`. Child processes inherit them through the environment."""

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "GRAPHKIT_RUN"
#: What the user set `CUDA_VISIBLE_DEVICES` to, as against what the program sets it to.
GIVEN_GPUS = "GRAPHKIT_RUN_GPUS"
STARTUP = Path(__file__).with_name("startup")
LAUNCHER = str(STARTUP / "launch.py")


@dataclass(frozen=True)
class Settings:
    """How a program is run."""

    roots: list[str]  # the absolute folders that hold its source
    import_path: list[str]  # those that the user named, which are also searched by imports
    python2: bool = False
    xla: bool = False
    mixed_precision: bool = False
    prefix: str = sys.prefix  # of the Python installation that has graphkit

    @classmethod
    def inherited(cls) -> "Settings":
        """Return the settings of the `graphkit run` that started this process or an ancestor."""
        return cls(**json.loads(os.environ[VARIABLE]))

    def environment(self) -> dict[str, str]:
        """Return the environment in which every process of this Python follows these settings."""

        def first_in(name: str, folder: Path) -> str:
            return os.pathsep.join([str(folder), *filter(None, [os.environ.get(name)])])

        return {
            **os.environ,
            VARIABLE: json.dumps(asdict(self)),
            GIVEN_GPUS: os.environ.get("CUDA_VISIBLE_DEVICES", ""),
            "PYTHONPATH": first_in("PYTHONPATH", STARTUP),
            "PATH": first_in("PATH", Path(sys.executable).parent),  # for os.system("python ...")
        }
