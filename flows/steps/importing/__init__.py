"""The steps of `miv import`, one module for each thing that it imports."""
