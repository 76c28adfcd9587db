"""The CUDA back end: the CPU back end's kernels, under the same names, on CuPy arrays.

What the kernels in ``maps`` return stays on the GPU. Those in ``summaries`` return NumPy arrays.
"""
