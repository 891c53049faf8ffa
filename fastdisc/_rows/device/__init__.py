"""Dense rows on an accelerator, through the array API standard. See docs/gpu.md."""
