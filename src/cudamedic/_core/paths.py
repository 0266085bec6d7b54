"""Where cudamedic's own files lie."""

import os

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
SITE = os.path.join(PACKAGE, "_job", "boot", "site")  # _guard/csrc/environment.c knows it by its last three names
VIRTUAL_GPU = os.path.join(PACKAGE, "_job", "virtual_gpu")
