"""Networks that people train on devices, each written twice: in Keras, to build a plan from, and in PyTorch."""
