"""What Python runs first in a program's process and in those of its children.

A child may be any version of Python, so this file keeps to syntax that all of them have.
"""

import json
import os
import sys


def _start():  # type: () -> None
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this file hides, if there is one
    except ImportError:
        sys.modules[__name__] = this
    if json.loads(os.environ.get("GRAPHKIT_RUN", "{}")).get("prefix") == sys.prefix:
        try:
            from graphkit.program.process import prepare

            prepare()
        except Exception:  # Python would print one line, and run the program without graphkit
            sys.excepthook(*sys.exc_info())
            os._exit(1)


if __name__ == "sitecustomize":
    _start()
