"""Doing the work of a job: planning, sampling, analysing and repairing, here or on a cluster."""
