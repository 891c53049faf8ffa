"""What the scans of CSV, Parquet and Arrow share: files, a choice of columns, and batches."""
