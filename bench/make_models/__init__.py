"""Exports the benchmark's models. Each recipe writes one ONNX file and returns sample inputs for it."""
