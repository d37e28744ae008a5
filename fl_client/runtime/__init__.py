"""Executes a TFLite flatbuffer with NumPy.

`tflite_reader` -> `ir` -> `resolver` -> `executor`, which hands hot functions to `compiler`.
"""
