"""Python 2.7's syntax and meaning for a user's files, on today's Python.

`syntax` parses a file, and `scopes` and `rewriting` change its tree. The changed code calls
`runtime`, which it finds under the built-in name `__python2__`. No library is patched, so other
code in the process keeps today's meaning.
"""

RUNTIME = "__python2__"
