"""Row sources: where blocks of rows come from, and the passes over them."""
