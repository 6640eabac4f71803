"""Spark's Python daemon, without the costs that outweigh the work of a tiny task."""

import gc
import sys

# Spark puts pyspark.zip first on the path. Each worker would compile it anew, and Spark 3.5 lists it for each task.
archives = [entry for entry in sys.path if entry.endswith(("pyspark.zip", "-src.zip", ".jar"))]
sys.path[:] = [entry for entry in sys.path if entry not in archives]
for entry in archives:
    sys.path_importer_cache.pop(entry, None)

if __name__ == "__main__":
    import numba  # noqa: F401
    import pandas  # noqa: F401
    import pyarrow.compute
    import pyarrow.parquet  # noqa: F401
    import pyspark.worker  # noqa: F401
    import scipy.sparse  # noqa: F401
    from numba.core.registry import cpu_target
    from pyspark.daemon import manager

    cpu_target.target_context.refresh()
    # A worker collects garbage after each task, and would walk every library's objects each time.
    gc.freeze()
    manager()
