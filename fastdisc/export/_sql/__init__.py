"""A model as one SQL query, through sqlglot."""
