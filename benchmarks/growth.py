"""Whether time and memory grow faster than the job, when its samples or its features grow tenfold.

python -m benchmarks.growth
"""

from benchmarks.harness import describe_hardware, print_table, read_peak_memory, run_isolated
from benchmarks.jobs import SHAPES
from benchmarks.matrix import time_job

# The job, the kind of table, and the smaller table's samples and features.
BY_SAMPLES = [
    ("default", "tall", 5000, 100),
    ("Ising path", "tall binary", 4000, 60),
    ("ordinal default", "ordinal", 2000, 60),
    ("categorical default", "categorical", 2000, 40),
    ("counts default", "sparse", 5000, 1000),
    ("edge tests", "tall", 2000, 200),
    ("comparison", "survey", 1000, 30),
]
BY_FEATURES = [
    ("default", "wide", 100, 3000),
    ("Ising default", "rare binary", 400, 300),
    ("ordinal default", "ordinal", 500, 100),
    ("categorical default", "categorical", 600, 50),
    ("regulators", "sparse", 3000, 600),
    ("edge tests", "wide", 100, 1500),
    ("fit and modules", "wide", 300, 1000),
    ("fit and centralities", "wide", 300, 250),
]


def measure_job(job, table):
    """Return the warm time, and the memory that the first call added."""
    initial_memory = read_peak_memory()
    timing, peak_memory = time_job((job, "function"), table, 3)
    return timing.warm, peak_memory - initial_memory


def iterate_rows():
    for cases, (row_scale, column_scale), work_ratio in ((BY_SAMPLES, (10, 1), 10), (BY_FEATURES, (1, 10), 100)):
        for job, shape, n, p in cases:
            tables = SHAPES[shape][0](n, p), SHAPES[shape][0](row_scale * n, column_scale * p)
            (small_seconds, small_memory), (large_seconds, large_memory) = (
                run_isolated(measure_job, job, table) for table in tables
            )
            yield {
                "job": job,
                "from": f"{n:,} x {p:,}",
                "to": f"{row_scale * n:,} x {column_scale * p:,}",
                "seconds": large_seconds,
                "GB": large_memory,
                "work, times": work_ratio,
                "time, times": large_seconds / small_seconds,
                "memory, times": large_memory / small_memory,
            }


if __name__ == "__main__":
    print_table(describe_hardware(), iterate_rows())
