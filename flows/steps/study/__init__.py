"""The steps of a study's stages and of the refresh, and their Dask tasks."""
