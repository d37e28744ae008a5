"""Tells PyInstaller what it cannot see in the imports, under the names that it looks for."""

hiddenimports = [
    "fl_client.engines.isolation.child",
    "fl_client.runtime.images.fitting",
    "fl_client.runtime.tokenizing",
    "jeepney.io.blocking",
    "psutil",
    "pyseccomp",
]
# An app trains without these, so it gets them only if it imports them itself.
excludedimports = ["huggingface_hub", "keras", "peft", "ray", "safetensors", "tensorflow", "torch", "transformers"]
# The isolated process runs this file before it imports the package.
module_collection_mode = {"fl_client.engines.isolation.sandbox": "pyz+py"}
