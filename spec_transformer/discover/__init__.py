"""From words to a Subject: load, build, and find the profile, which is frozen before any check runs.

Importing this package imports no torch, so that loading can start, and fail, early.
"""
