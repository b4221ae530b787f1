"""Many recordings, one run folder each, on this machine's cores or on a Dask cluster.

Workers write only into a hidden folder. The one process that holds the batch's lock moves each finished run into place.
"""
