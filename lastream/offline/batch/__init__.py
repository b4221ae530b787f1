"""Many recordings, one run folder each, on this machine's cores or on a Dask cluster."""
