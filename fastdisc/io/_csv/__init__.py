"""CSV files: DuckDB sniffs them, and pyarrow parses them."""
