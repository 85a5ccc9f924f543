"""Builds the CPU kernels once for each instruction set. Nothing here needs torch."""

import platform
import sys
from copy import copy
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

VARIANTS = {"portable": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    VARIANTS["avx2"] = ["-mavx2", "-mfma"]
    VARIANTS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma"]

# On Linux torch has already loaded libgomp, so its threads are shared. macOS would abort on a
# second OpenMP runtime.
OPENMP = ["-fopenmp"] if sys.platform == "linux" else []
FLAGS = ["-std=c++17", "-O3", "-g0", "-fno-wrapv", "-fvisibility=hidden", "-Wno-psabi", *OPENMP]
FLAGS += ["-fno-tree-slp-vectorize"]  # packing the scalar butterflies into vectors slows them


class BuildSideBySide(build_ext):
    """The variants share their object files' names, so each needs a folder of its own."""

    def build_extensions(self) -> None:
        self.parallel = len(VARIANTS)
        super().build_extensions()

    def build_extension(self, extension: Extension) -> None:
        command = copy(self)
        command.build_temp = f"{self.build_temp}/{extension.name}"
        build_ext.build_extension(command, extension)


setup(
    ext_modules=[
        Extension(
            f"fastops._cpu_{variant}",
            sources=sorted(glob("csrc/*.cpp")),
            depends=sorted(glob("csrc/*.h")),
            define_macros=[("VARIANT", variant), ("Py_LIMITED_API", "0x030E0000")],
            extra_compile_args=FLAGS + flags,
            extra_link_args=OPENMP,
            py_limited_api=True,
            optional=True,
        )
        for variant, flags in VARIANTS.items()
    ],
    cmdclass={"build_ext": BuildSideBySide},
    options={"bdist_wheel": {"py_limited_api": "cp314"}},
)
