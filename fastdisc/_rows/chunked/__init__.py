"""Rows that arrive a chunk at a time: streams and Dask collections."""
