"""Trainers and their kernels. They see rows as pages of arrays, and know nothing of files or searches."""
