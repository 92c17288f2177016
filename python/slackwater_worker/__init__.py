"""The Python side of an executor. It is a package of its own, so that a worker imports no more than cloudpickle."""
