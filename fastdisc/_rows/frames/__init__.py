"""Tables as users hold them: pandas, Polars and Arrow frames, and rows given as dicts."""
