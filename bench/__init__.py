"""Marquet's benchmark beside other engines, and the script that makes its models."""

import os

# The peers report usage from the moment they are imported, so this has to come before any of them.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# NumPy's own thread pool would spin beside the engine being timed.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
