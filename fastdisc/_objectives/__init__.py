"""What a pass computes: losses, gradients and curvature."""
