"""Builds the C++ file that it is given as a torch extension, and prints what its function gives."""

import ctypes
import sys

from torch.utils.cpp_extension import load

print(ctypes.CDLL(load("answer", [sys.argv[1]], is_python_module=False)).answer())
