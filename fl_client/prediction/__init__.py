"""Using a plan's model on the device: predicting with it, and applying a run's update to its weights."""
