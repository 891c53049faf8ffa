"""The kernels of the exact solver: losses, Hessians and coordinate descent."""
