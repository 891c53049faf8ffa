"""Dense rows on an accelerator, through the array API. See docs/how-it-works/large-data.md."""
