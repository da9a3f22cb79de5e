"""OpenCL: kernels as OpenCL C 1.2, enqueued through pyopencl."""
