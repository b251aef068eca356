"""Training steps in a child process, where a crash or a lack of memory is only a result."""
