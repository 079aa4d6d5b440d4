//! Records of CUDA calls and of the work that they put on a GPU.
