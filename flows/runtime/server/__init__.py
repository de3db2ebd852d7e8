"""The Prefect server: starting a private one, serving deployments, and removing run records."""
