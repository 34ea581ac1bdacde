"""Start a worker for checks. This module imports little, so that the first one starts early."""

import os

from .process import Worker

JOB = f"{__package__}.job"


def start_checker() -> Worker:
    """One thread unless the user says otherwise: small tensors gain nothing from more."""
    return Worker([JOB], {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")})
