"""Start a worker for checks. This module imports little, so that the first worker starts early."""

import os

from .process import Worker

JOB = f"{__package__}.job"  # the module whose functions a worker is asked to call


def start_checker() -> Worker:
    """The worker gets one thread unless the user says otherwise: small tensors gain nothing from more."""
    return Worker(preload=[JOB], env={"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")})
