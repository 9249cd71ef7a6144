"""scikit-build-core's build backend, with nvcc from PyPI where the machine has none.

A wheel that was built without it would lack GPU support, and pip hides the message that says so.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (  # noqa: F401
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

_TOOLKIT = "cuda-toolkit[nvcc,cudart,cccl]==13.0.*"

Settings = dict[str, Any] | None


def _lacks_nvcc(settings: Settings) -> bool:
    """It looks where cmake/Cuda.cmake does."""
    wants_gpus = (settings or {}).get("cmake.define.TUTTI_CUDA", "ON").upper() != "OFF"
    if not wants_gpus or os.environ.get("TUTTI_BUILD_DIR"):
        return False
    homes = os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"
    return not shutil.which("nvcc") and not any(Path(h, "bin/nvcc").exists() for h in homes if h)


def _use_installed_nvcc(settings: Settings) -> None:
    if _lacks_nvcc(settings):
        homes = [Path(folder, "nvidia/cu13") for folder in sys.path]
        home = next((home for home in homes if (home / "bin/nvcc").exists()), None)
        if home is None:
            sys.exit(
                f"nvcc is missing. Run `pip install '{_TOOLKIT}'`, or build for CPUs only with "
                "`pip install -C cmake.define.TUTTI_CUDA=OFF`."
            )
        os.environ["CUDA_HOME"] = str(home)


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    own = [_TOOLKIT] if _lacks_nvcc(config_settings) else []
    return [*build.get_requires_for_build_wheel(config_settings), *own]


get_requires_for_build_editable = get_requires_for_build_wheel


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    _use_installed_nvcc(config_settings)
    return str(build.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    _use_installed_nvcc(config_settings)
    return str(build.build_editable(wheel_directory, config_settings, metadata_directory))
