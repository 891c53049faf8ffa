"""Vector arithmetic from which the other kernels are built."""
