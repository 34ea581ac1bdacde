"""Start a worker for checks. This module imports little, so that the first worker starts early."""

from .process import Worker

JOB = f"{__package__}.job"  # the module whose functions a worker is asked to call


def start_checker() -> Worker:
    """Workers share the cores, so their idle threads must sleep, and NumPy needs none."""
    return Worker(preload=[JOB], env={"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"})
