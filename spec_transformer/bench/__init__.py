"""Cost against length. The command line and asv both measure through `meter.Meter`.

`protocol`, `growth`, `sweep` and `gate` import no torch, so that a parent process can drive a meter in a worker.
"""
