"""Tree kernels, one file for each stage."""
