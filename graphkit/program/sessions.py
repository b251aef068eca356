from contextlib import nullcontext


def adapted(settings):
    return nullcontext()
