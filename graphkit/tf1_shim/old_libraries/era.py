"""Whether calls that still work today, but with another result, get their old one.

They do in a whole program. They do not in files given as `--stage` or `--data`, which may have been
written for today's libraries. Those get only what would otherwise raise.
"""

from types import SimpleNamespace

state = SimpleNamespace(old_results=False)
