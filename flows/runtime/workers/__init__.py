"""Dask workers: their settings, local processes, SLURM jobs, and tasks on other machines."""
