"""The Keras front end: a model's state, and the step that `model.fit` would take."""
