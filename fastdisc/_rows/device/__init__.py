"""Dense rows on an accelerator, through the array API standard. See docs/how-to/gpu.md."""
