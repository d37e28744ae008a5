"""LiteRT's interpreter imports TensorFlow only when it is a part of that, which would put 1 GB into the app."""

excludedimports = ["tensorflow"]
