"""Objectives, Newton steps and duality gaps in 57-digit decimal arithmetic."""
