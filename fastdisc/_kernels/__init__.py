"""Loops over one block of rows: arrays in, arrays out, no GIL."""
