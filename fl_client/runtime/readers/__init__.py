"""Readers from a graph format, TFLite or GraphDef, into the IR."""
